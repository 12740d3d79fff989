"""`diagevo eval` and `compare` with real lighteval, and scripted responses so that each figure is known."""

import json
import re
from pathlib import Path

import pytest
from helpers import read_details, read_scores, write_rows

from diagevo.cli import main
from diagevo.evaluation.tasks import resolve
from diagevo.method.protocols import Completion
from diagevo.recipe.evaluation import Evaluation


@pytest.fixture
def doubles(tmp_path):
    return str(
        write_rows(tmp_path / "doubles.jsonl", [{"question": f"Double {n}.", "answer": 2 * n} for n in range(20)])
    )


def knows_up_to(limit):
    def reply(prompt, _):
        number = int(re.search(r"\d+", prompt)[0])
        return rf"\boxed{{{2 * number if number < limit else -1}}}"

    return reply


def test_all_nine_tasks_give_the_papers_three_averages(scripted, nine_files, capsys):
    tasks = resolve(Evaluation(data=[str(nine_files)]))
    # Right on the first question of each task, and on both of BBEH.
    known = [question for task in tasks for question in task.questions[: 1 + (task.name == "bbeh")]]
    model = scripted("m", lambda prompt, _: next((rf"\boxed{{{q.answer}}}" for q in known if q.asked in prompt), "Hm."))
    assert main(["eval", model, "--tasks", "math", "--data", str(nine_files), "--output-dir", "out"]) == 0
    assert list(read_scores(Path("out"))["averages"]) == ["math"]
    assert main(["eval", model, "--tasks", "general", "--data", str(nine_files), "--output-dir", "out"]) == 0
    averages = {name: mean["accuracy"]["value"] for name, mean in read_scores(Path("out"))["averages"].items()}
    assert averages == pytest.approx({"math": 0.5, "general": 2.5 / 4, "overall": 5 / 9})
    assert re.search(r"overall average +55\.6 \(", capsys.readouterr().out)
    assert len(read_details(Path("out"), "amc23")[0]["responses"]) == 32
    assert main(["compare", "out", "out"]) == 0
    assert re.search(r"overall average +18 +55\.6 +55\.6 +\+0\.0", capsys.readouterr().out)


def test_a_sampled_task_reports_every_figure(scripted, tmp_path, capsys):
    replies = {
        "a": [r"\boxed{1}", r"\boxed{1.0}", r"\boxed{2}", Completion(r"\boxed{1", "length")],
        "b": [r"\boxed{1}", r"\boxed{2}", r"\boxed{2}", r"<think>\boxed{1}</think> No idea."],
        "c": [Completion("", "prompt_too_long")] * 4,
    }
    data = write_rows(tmp_path / "q.jsonl", [{"question": name, "answer": 1} for name in replies])
    model = scripted("m", lambda prompt, number: replies[prompt[0]][number])
    assert main(["eval", model, "--data", str(data), "--responses", "4", "--output-dir", "out"]) == 0
    task = read_scores(Path("out"))["tasks"]["q"]
    assert (task["accuracy"]["value"], task["no_answer"], task["truncated"]) == pytest.approx((3 / 12, 6 / 12, 1 / 12))
    pass_at_k = {k: estimate["value"] for k, estimate in task["pass_at_k"].items()}
    assert pass_at_k == pytest.approx({"1": 3 / 12, "2": (5 / 6 + 1 / 2) / 3, "4": 2 / 3})
    assert task["maj_at_k"]["4"]["value"] == pytest.approx(1 / 3)
    assert read_details(Path("out"), "q")[0]["extracted"] == ["1", "1.0", "2", None]
    assert "1 questions fill the model's context" in capsys.readouterr().out


def test_responses_are_reused_only_while_nothing_that_decides_them_changes(scripted, in_process, doubles):
    model = scripted("m", knows_up_to(5))
    command = ["eval", model, "--data", doubles, "--output-dir", "out"]
    for flags, jobs in [([], 1), (["--batch-size", "2"], 1), (["--max-samples", "3"], 2), (["--max-tokens", "9"], 3)]:
        assert (main([*command, *flags]), len(in_process)) == (0, jobs)
    assert (main(command), len(in_process)) == (0, 3)  # the full result outlived the short ones
    assert read_scores(Path("out"))["tasks"]["doubles"]["questions"] == 20
    write_rows(Path(doubles), [{"question": "Double 1.", "answer": 3}])
    assert (main(command), read_scores(Path("out"))["tasks"]["doubles"]["accuracy"]["value"]) == (0, 0)


def test_the_scores_of_an_earlier_checkpoint_do_not_stay_beside_the_new_ones(scripted, doubles):
    for name in ("first", "second"):
        assert main(["eval", scripted(name, knows_up_to(5)), "--data", f"{name}={doubles}", "--output-dir", "out"]) == 0
    assert list(read_scores(Path("out"))["tasks"]) == ["second"]


def test_compare_pairs_questions_by_their_text(scripted, doubles, capsys):
    a, b = scripted("a", knows_up_to(5)), scripted("b", knows_up_to(15))
    shuffled = Path("other", "doubles.jsonl")
    write_rows(shuffled, [json.loads(line) for line in Path(doubles).read_text().splitlines()][:1:-1])
    assert main(["eval", a, "--data", doubles]) == main(["eval", b, "--data", str(shuffled), "--max-tokens", "9"]) == 0
    capsys.readouterr()
    assert main(["compare", a, b, "--json"]) == 0
    output = capsys.readouterr()
    [row] = json.loads(output.out)["differences"]
    assert (row["questions"], row["a"], row["b"]) == pytest.approx((18, 3 / 18, 13 / 18))
    assert 0.2 < row["b_minus_a"]["low"] < row["b_minus_a"]["value"] == pytest.approx(10 / 18)
    assert "only the 18 in both are compared" in output.err
    assert "different settings: max_tokens" in output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval {model}", "Name the questions with --tasks or --data"),
        ("eval {model} --tasks gsm9k", "--tasks: 'gsm9k' is not a task. Did you mean 'gsm8k'?"),
        ("eval {model} --data {data} --max-samples 0", "--max-samples: must be greater than or equal to 1"),
        ("eval {model} --data {data} --responses 4 --temperature 0", "would be the same"),
        ("eval {model} --data {data} --judge-url http://localhost:1/v1", "--judge-model: is required"),
        (
            "eval {model} --data {data} --judge-model j --judge-url http://me:secret@localhost",
            "must not hold a password",
        ),
        ("eval {model} --data {data} --round 1", "--round is for a run directory"),
        ("eval {model} --data absent.csv", "absent.csv cannot be read"),
        ("eval {model} --tasks bbeh --data copies", "holds none of bbeh.jsonl"),
        ("eval {model} --data {data} --output-dir {data}", "cannot be used as the output directory"),
        ("eval . --data {data}", "is not a run directory or a model"),
        ("eval no/such/model --data {data}", "is neither a folder nor a model id"),
        ("compare {model} {model}", "has no scores"),
        ("stage evaluate smoke --round 0", "no evaluation.tasks"),
    ],
)
def test_bad_input_exits_2_before_a_model_is_loaded(scripted, in_process, doubles, capsys, arguments, message):
    write_rows(Path("copies/gsm8k.jsonl"), [{"question": "1 + 1?", "answer": 2}])
    assert main(arguments.format(model=scripted("m", None), data=doubles).split()) == 2
    assert message in capsys.readouterr().err
    assert in_process == []
