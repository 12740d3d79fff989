"""Evaluation and validation questions are not trained on."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import read_scores, stage_stats, write_rows

import diagevo
from diagevo.cli import main
from diagevo.recipe.reading import load_recipe
from diagevo.stages import generate

pytestmark = pytest.mark.usefixtures("stored_material", "marks")
SHORT = ["rounds=1", "challenger.max_updates=0", "solver.max_updates=1", "memory.enabled=false"]
GIVEN = ["questions.data=mine.jsonl", "questions.examples_per_prompt=0"]
FIGS = [f"Ana has 5 figs and gets {n}. How many?" for n in range(1, 5)]


def as_file(name, questions):
    return write_rows(Path(name), [{"question": text, "answer": 1} for text in questions])


def candidates(root):
    return pq.read_table(root / "round-001/candidates.parquet").to_pylist()


def test_given_and_written_repeats_are_dropped_before_their_vote_and_other_numbers_are_counted():
    written = [row["question"] for row in diagevo.load_curriculum(diagevo.run("tiny.yaml", "plain", overrides=SHORT))]
    tests = [FIGS[0], *(text for text in written if "figs" not in text)]
    files = [f"evaluation.data={as_file('test.jsonl', map(str.upper, tests))}"]
    files.append(f"stopping.validation={as_file('held.jsonl', FIGS[1:2])}")
    root = diagevo.run("tiny.yaml", overrides=[*SHORT, *GIVEN, *files])
    repeats = [row for row in candidates(root) if row["question"] in (*tests, FIGS[1])]
    assert {row["mode"] for row in repeats} == {"given", "free"}
    assert {(row["reason"], len(row["responses"])) for row in repeats} == {("test_question", 0)}
    vote = stage_stats(root, 1)["vote"]
    assert vote["dropped"]["test_question"] == len(repeats)
    assert vote["test_variants"] >= vote["kept_by_mode"]["given"] > 0
    assert f"{vote['test_variants']} of the kept ones have the wording" in (root / "report.html").read_text()
    assert main(["publish", str(root), "--to-dir", "out", "--license", "mit"]) == 0
    card = Path("out/round-001/solver/README.md").read_text()
    assert f"{vote['test_variants']} of its training questions have the wording" in card
    assert "test-time" not in card


def test_test_time_training_opts_out_and_its_scores_say_so(capsys):
    ttrl = load_recipe("baselines/ttrl").curriculum.allow_test_questions
    settings = [*SHORT, *GIVEN, "questions.share=1", f"curriculum.allow_test_questions={ttrl}"]
    files = ["evaluation.data=mine.jsonl", f"stopping.validation={as_file('held.jsonl', ['What is 2 + 2?'])}"]
    root = diagevo.run("tiny.yaml", overrides=[*settings, *files])
    kept = len(diagevo.load_curriculum(root))
    assert [
        read_scores(root / "eval" / name)["tasks"]["mine"]["trained_on"] for name in ("untrained", "round-001")
    ] == [0, kept]
    assert main(["publish", str(root), "--to-dir", "out", "--license", "mit"]) == 0
    note = f"test-time training: the solver trained on {kept} of these 20 questions"
    for text in (
        capsys.readouterr().out,
        (root / "report.html").read_text(),
        Path("out/round-001/solver/README.md").read_text(),
    ):
        assert note in text
    assert main(["table", str(root), "--round", "1"]) == 0
    assert "tiny (test-time training)" in capsys.readouterr().out


def test_a_curriculum_that_a_run_starts_from_loses_its_test_questions(capsys):
    write_rows(Path("labelled.jsonl"), [{"question": text, "pseudo_label": "7"} for text in FIGS])
    settings = ["run", "tiny.yaml", "--set", *SHORT, "start.curriculum=labelled.jsonl"]
    assert main([*settings, "evaluation.data=mine.jsonl"]) == 2
    assert "Every question of start.curriculum is a test question" in capsys.readouterr().err
    assert main([*settings, f"evaluation.data={as_file('test.jsonl', FIGS[:2])}"]) == 0
    assert list(diagevo.load_curriculum("runs/tiny")["question"]) == FIGS[2:]
    assert "test_question 2" in capsys.readouterr().out


def test_the_challenger_is_not_shown_a_test_question(monkeypatch):
    shown = set()

    def watched(*arguments, request_for=generate.request_for):
        shown.update(message["content"] for message in request_for(*arguments).messages)
        return request_for(*arguments[:3], [], arguments[-1])  # the tiny model cannot read examples

    monkeypatch.setattr(generate, "request_for", watched)
    questions = as_file("two.jsonl", FIGS[:2])
    overrides = [*SHORT, f"questions.data={questions}", f"evaluation.data={as_file('test.jsonl', FIGS[:1])}"]
    diagevo.run("tiny.yaml", overrides=overrides)
    assert [text in "".join(shown) for text in FIGS[:2]] == [False, True]
