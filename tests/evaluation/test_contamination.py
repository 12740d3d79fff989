import json
import re

import pyarrow as pa
import pytest
from helpers import shared_file, shared_rows
from hypothesis import given
from hypothesis import strategies as st

from diagevo.base.files import write_json, write_text
from diagevo.cli import main
from diagevo.evaluation.contamination import QuestionIndex, overlaps, tokens_of
from diagevo.evaluation.tasks import resolve
from diagevo.recipe.evaluation import Evaluation
from diagevo.recipe.reading import load_recipe
from diagevo.store.tables import write_table


def test_copies_are_found_with_other_numbers_case_or_company(tmp_path, capsys):
    gsm8k = [row["question"] for row in shared_rows("benchmarks/gsm8k.jsonl")]
    questions = [
        "A wholly new question about seven purple giraffes and how many of them can juggle?",
        gsm8k[0].upper(),
        re.sub(r"\d+", "77", gsm8k[10]),
        f"Think carefully.\x1b[2J {gsm8k[20]} Then double your result and subtract the number of days in a week.",
        "How many are there?",
    ]
    write_json(tmp_path / "run.json", {})
    write_text(tmp_path / "recipe.yaml", "extends: smoke\n")
    (tmp_path / "round-002").mkdir()
    rows = [{"id": f"q{n}", "question": text} for n, text in enumerate(questions)]
    write_table(tmp_path / "round-002/curriculum.parquet", dict.fromkeys(rows[0], pa.string()), rows)
    data, output = str(shared_file("benchmarks")), tmp_path / "overlaps.jsonl"
    assert main(["contamination", str(tmp_path), "--tasks", "math", "--data", data, "--output", str(output)]) == 0
    found = [json.loads(line) for line in output.read_text().splitlines()]
    assert [(row["round"], row["id"], row["task"], row["benchmark_id"], row["same_numbers"]) for row in found] == [
        (2, "q1", "gsm8k", 0, True),
        (2, "q2", "gsm8k", 10, False),
        (2, "q3", "gsm8k", 20, True),
    ]
    printed = capsys.readouterr().out
    assert "gsm8k: 3 of 5 curriculum questions overlap" in printed
    assert "\x1b" not in printed


def test_unrelated_benchmarks_do_not_overlap():
    gsm8k = [row["question"] for row in shared_rows("benchmarks/gsm8k.jsonl")]
    assert list(overlaps(gsm8k, [row["problem"] for row in shared_rows("benchmarks/math500.jsonl")], 0.5)) == []


@pytest.mark.parametrize("name", ["cpu-study", "cpu-expressions"])
def test_no_prompt_of_a_study_holds_a_benchmark_question(name):
    recipe = load_recipe(name)
    shown = [example.question for role in (recipe.challenger, recipe.solver) for example in role.prompts.examples]
    shown += [example.user for example in recipe.diagnostician.prompts.examples.extract]
    files = [str(shared_file(f"benchmarks/{name}.jsonl")) for name in ("mawps", "asdiv", "svamp")]
    benchmark = [question.text for task in resolve(Evaluation(data=files)) for question in task.questions]
    assert [match.position for match in overlaps([*shown, benchmark[0]], benchmark, 0.5)] == [len(shown)]


REVIEW = "Read the following review of a restaurant with care, and say in one word whether it is positive or negative: "
TESTS = [
    "Ana has 5 figs and loses 3. How many?",
    "What is 12 * 3?",
    "What is the capital of France?",
    "A tank holds 1,200 litres, and a pump moves 40 litres a minute into it. How many minutes does it take to fill?",
    "\u5c0f\u660e\u67095\u4e2a\u82f9\u679c\uff0c\u5403\u4e862\u4e2a\uff0c\u8fd8\u5269\u51e0\u4e2a\uff1f",
    *(REVIEW + text for text in ("The soup was cold.", "We loved each dish.", "Never again.", "A fine evening out.")),
]


@pytest.mark.parametrize(
    ("question", "same_numbers"),
    [
        ("Solve this:\n**Ana** has five figs and loses 3.  How many? Show your work.", True),
        ("Ana has 3 figs and loses 5. How many?", False),
        ("Ana has 5 figs and loses 5. How many?", False),
        ("Ana has 5 figs and gets 3. How many?", None),
        ("what is $12 \N{MULTIPLICATION SIGN} 3$", True),
        ("What is 12 + 3?", None),
        ("What is the capital of Spain?", None),
        ("A tank holds 1200 litres, and a pump moves 40 litres a minute into it. How long does it take to fill?", True),
        ("A tank holds 900 litres, and a pump moves 40 litres a minute into it. How long does it take to fill?", False),
        (TESTS[4].replace("\uff0c", ", "), True),
        (TESTS[4].replace("5", "7"), False),
        (REVIEW + "The waiter was rude.", None),
        (REVIEW + "Never again!", True),
    ],
)
def test_a_repeat_is_told_from_other_numbers_and_from_a_shared_template(question, same_numbers):
    found = QuestionIndex(TESTS).nearest(question)
    assert (found and found.same_numbers) == same_numbers


@given(st.lists(st.text(), max_size=5), st.sampled_from([str, str.title, lambda text: f" {text}\n"]))
def test_every_question_repeats_itself(questions, respell):
    index = QuestionIndex(questions)
    assert all(index.repeats(respell(text) if text.isascii() else text) for text in questions if tokens_of(text))


def test_a_short_question_must_match_whole():
    assert [match.position for match in overlaps(["What is 2 + 2?", "What is 3 + 9?", "?"], ["what is 2+2"], 0.5)] == [
        0
    ]
