"""A run with trusted labels sets problems aside, never trains on them, and picks its best round on them."""

import json
import re
from itertools import product
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import read_details, stage_stats, write_rows

import diagevo
from diagevo.cli import main
from diagevo.evaluation.contamination import QuestionIndex
from diagevo.recipe.reading import load_recipe

SUMS = {f"Ana has {a} figs and gets {b}. How many?": a + b for a, b in product(range(1, 10), repeat=2)}
SHORT = ["solver.max_updates=1", "memory.enabled=false", "voting.responses_per_question=4", "filter.p_high=1"]
SHORT += ["curriculum.enough_questions=8", "runtime.completions_per_sampling_batch=64"]
GOLD = [*SHORT, "questions.data=mine.jsonl", "questions.share=1", "labels.rule=gold"]
TASK = """
import diagevo

class Sums(diagevo.Task):
    def draw(self, count, rng):
        pairs = [(rng.randint(1, 9), rng.randint(1, 9)) for _ in range(count)]
        texts = [f"Ana has {a} figs and gets {b}. How many?" for a, b in pairs]
        return [diagevo.Problem(text, passage="Add", info={"sum": sum(pair)}) for text, pair in zip(texts, pairs)]

    def score(self, problem, response):
        return float(problem.passage == "Add" and self.extract_answer(response) == str(problem.info["sum"]))
"""


@pytest.fixture(autouse=True)
def material(stored_run):
    write_rows(Path("mine.jsonl"), [{"question": text, "answer": value} for text, value in SUMS.items()])


def run(name, *settings):
    assert main(["run", "tiny.yaml", "--output-dir", name, "--set", *settings]) == 0
    return Path(name)


def questions(root, number, name):
    return pq.read_table(root / f"round-00{number}/{name}.parquet")["question"].to_pylist()


def test_gold_rows_and_their_repeats_are_never_trained_on_and_pick_the_best_round(marks, capsys):
    repeats = {f"Be brief. {text}": value for text, value in SUMS.items()}
    write_rows(Path("mine.jsonl"), [{"question": text, "answer": value} for text, value in (SUMS | repeats).items()])
    marks.update({0: 0.25, 1: 0.75, 2: 0.5, 3: 0.5, 4: 0.5})
    root = run("gold", *GOLD, "rounds=4")
    line = capsys.readouterr().out.splitlines()[-1]
    assert re.search(r"round 1, with 75.0% on \d+ held-out problems, or \+50.0 points \(paired .* gold/model", line)
    assert "A model wrote" not in line

    held_out = questions(root, 1, "held_out")
    assert len(held_out) == round(0.2 * 2 * len(SUMS))
    assert set(held_out) - set(questions(root, 1, "proposals"))  # they are a share of the file, and not of one pool
    trained = [text for number in range(1, 5) for text in questions(root, number, "curriculum")]  # it did not stop
    assert not any(map(QuestionIndex(held_out).repeats, trained))
    assert stage_stats(root, 2)["vote"]["dropped"]["held_out"] > 0
    assert [path.parent.name for path in root.glob("*/held_out.parquet")] == ["round-001"]

    other = run("other", *GOLD, "rounds=1", "seed=5", "curriculum.candidates=30")
    assert questions(other, 1, "held_out") == held_out
    assert main(["publish", "gold", "--to-dir", "out", "--license", "mit"]) == 0
    assert "problems of the run's own that it held out" in Path("out/round-001/solver/README.md").read_text()
    assert not list(Path("out").rglob("held_out*"))


@pytest.mark.slow
def test_drawn_problems_are_scored_by_their_checker_and_without_their_passage(capsys):
    Path("sums.py").write_text(TASK)
    root = run("drawn", *SHORT, "task=sums.py:Sums", "rounds=1", "stopping.holdout=0.5", "filter.p_low=0.1")
    assert "on 40 held-out problems" in capsys.readouterr().out.splitlines()[-1]
    details = read_details(root / "eval/untrained", "validation")
    assert {row["question"] for row in details} == set(questions(root, 1, "held_out"))
    assert [row["correct"] for row in details] == [
        [row["extracted"] == [str(SUMS[row["question"]])]] for row in details
    ]
    assert any(row["correct"][0] for row in details)


def test_a_teachers_labels_are_within_its_budget_and_are_said_to_be_a_models(marks, capsys):
    marks.update({0: 0.25, 1: 0.75})
    taught = ["labels.rule=teacher", "teacher.name=tiny-model", "teacher.max_questions=50", "curriculum.candidates=81"]
    root = run("taught", *GOLD, *taught, "rounds=1", "stopping.holdout=0.2")
    vote = stage_stats(root, 1)["vote"]
    assert (vote["teacher"]["asked"], vote["held_out"]) == (50, {"problems": 10, "by_model": 10})
    assert "A model wrote 10 of their labels" in capsys.readouterr().out.splitlines()[-1]
    assert main(["publish", "taught", "--to-dir", "out", "--license", "mit"]) == 0
    assert "A model wrote 10 of their labels" in Path("out/round-001/solver/README.md").read_text()


def test_too_few_problems_are_all_trained_on_and_the_last_line_says_so(capsys):
    write_rows(Path("mine.jsonl"), [{"question": text, "answer": SUMS[text]} for text in list(SUMS)[:30]])
    root = run("few", *GOLD, "rounds=1")
    assert "the first vote held out no problems" in capsys.readouterr().out.splitlines()[-1]
    assert json.loads((root / "model/origin.json").read_text())["round"] == 1


def test_a_vote_that_is_done_again_leaves_no_stale_problems_to_score_on(marks):
    root = run("again", *GOLD, "rounds=1")
    for record in (root / "round-001/stages").glob("*.json"):
        if record.stem in ("vote", "train_solver", "diagnose"):
            record.unlink()
    run("again", *GOLD, "rounds=1", "stopping.holdout=0")
    assert not (root / "round-001/held_out.parquet").exists()
    assert not (root / "best.json").exists()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["labels.rule=gold"], True),
        (["labels.rule=execute"], True),
        (["documents.data=notes"], True),
        ([], False),
        (["labels.rule=expression"], False),
        (["documents.shown_in_training=true"], False),
        (["labels.rule=gold", "stopping=null"], False),
        (["labels.rule=gold", "stopping.holdout=0"], False),
        (["labels.rule=gold", "stopping.validation=file.jsonl"], False),
        (["labels.rule=gold", "curriculum.allow_test_questions=true"], False),
        (["labels.rule=gold", "start.run=earlier"], False),
        (["labels.rule=gold", "start.run=earlier", "stopping.holdout=0.1"], True),
    ],
)
def test_which_recipes_hold_problems_out(settings, expected):
    assert load_recipe("tiny.yaml", settings).holds_out == expected


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_test_file_cannot_take_the_name_under_which_they_are_scored(flags, capsys):
    write_rows(Path("validation.jsonl"), [{"question": "What is 6 * 7?", "answer": 42}])
    assert main(["run", "tiny.yaml", *flags, "--set", *GOLD, "evaluation.data=validation.jsonl"]) == 2
    assert "is taken by stopping.holdout" in capsys.readouterr().err


def test_a_share_that_nothing_could_fill_is_refused():
    with pytest.raises(diagevo.InputError, match="needs labels that can be trusted"):
        load_recipe("tiny.yaml", ["stopping.holdout=0.2"])
    with pytest.raises(diagevo.InputError, match=r"stopping\.holdout"):
        load_recipe("tiny.yaml", ["labels.rule=gold", "stopping.holdout=1"])
