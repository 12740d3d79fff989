"""`diagnose` on logs that bring their own verdicts, and the figures that it gives each cause."""

import csv
import json
import random

import pyarrow.parquet as pq
import pytest
from helpers import EMBEDDER, boxed, other_steps, write_rows

import diagevo
from diagevo.cli import main
from diagevo.commands.grading import grade
from diagevo.commands.samples import Grading, read_samples

TOPICS = {
    "refund": ["I want a refund for order {}.", "Where is the refund of my {} dollars?", "Can order {} get a refund?"],
    "password": ["My password fails after {} tries.", "Reset the password of user {}.", "Is password {} too short?"],
    "delivery": ["When is the delivery of parcel {}?", "Change delivery to floor {}.", "Delivery is {} days late."],
    "invoice": ["Send invoice {} again.", "The invoice shows {} items.", "I need invoice {} as a PDF."],
}
STEPS = f"""
class Steps:
    def extract(self, failures):
        return [self.cause(next(t for t in {list(TOPICS)} if t in each.question.lower())) for each in failures]
    def cause(self, topic):
        return f"Explain the {{topic}} rules"
{other_steps("Support")}
class Copying(Steps):
    def cause(self, topic):
        return "Check each root of a squared equation against the original equation before accepting it"
"""


def support_log(seed=0, usual=0.1, **rates):
    rng = random.Random(seed)
    return [
        {
            "question": forms[n % 3].format(n),
            "response": "Sorry, no.",
            "thumbs": "down" if rng.random() < rates.get(topic, usual) else "up",
        }
        for topic, forms in TOPICS.items()
        for n in range(60)
    ]


@pytest.fixture
def diagnosed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "steps.py").write_text(STEPS)

    def diagnosed(*logs, more=(), steps="Steps"):
        files = [str(write_rows(tmp_path / f"{name}.jsonl", log)) for name, log in zip("ab", logs, strict=False)]
        assert main(["diagnose", *files, "--output", "why", *more, "--set", f"diagnosis.steps=steps.py:{steps}"]) == 0
        return pq.read_table("why/weaknesses.parquet").to_pylist()

    return diagnosed


@pytest.mark.parametrize("more", [(), pytest.param(("--embedder", EMBEDDER), marks=pytest.mark.models)])
def test_a_support_logs_weak_topic_is_confirmed_with_its_rate(diagnosed, more, tmp_path):
    weakest, *others = diagnosed(support_log(refund=0.7), more=more)
    assert (weakest["description"], weakest["confirmed"]) == ("Explain the refund rules", True)
    assert weakest["low"] < 0.7 < weakest["high"]
    assert 40 <= weakest["questions"] <= 66  # of its 60
    assert [(row["confirmed"], row["low"] < 0.1 < row["high"]) for row in others] == [(False, True)] * 3
    assert json.loads((tmp_path / "why/diagnosis.json").read_text())["settings"]["memory"]["nearness"] == (
        "embedder" if more else "auto"
    )
    page = (tmp_path / "why/report.html").read_text()
    assert page.index("Confirmed: 1 of 4 causes") < page.index("What is the model bad at?")


def test_random_verdicts_confirm_nothing(diagnosed):
    assert [row["confirmed"] for row in diagnosed(support_log(usual=0.4))] == [False] * 4


def test_a_copied_example_is_not_stored_and_its_failures_still_form_a_cause(diagnosed, tmp_path):
    log = support_log(usual=0, refund=0.7)
    [row] = diagnosed(log, steps="Copying")
    assert row["confirmed"]
    assert any(row["description"].endswith(each["question"]) for each in log if each["thumbs"] == "down")
    assert "squared equation" not in (tmp_path / "why/memory.json").read_text()


@pytest.mark.parametrize("shared", [True, False])
def test_two_logs_are_compared_on_the_same_causes(diagnosed, tmp_path, shared):
    second = support_log(1, invoice=0.8)
    diagnosed(support_log(refund=0.8), second if shared else second[::2])
    names = {cause.id: cause.description.split()[2] for cause in diagevo.load_memory("why").causes}
    rows = json.loads((tmp_path / "why/diagnosis.json").read_text())["stats"]["comparison"]
    signs = {names[row["cause_id"]]: (row["b_minus_a"]["low"] > 0) - (row["b_minus_a"]["high"] < 0) for row in rows}
    assert signs == {"refund": -1, "invoice": 1, "password": 0, "delivery": 0}
    assert "<th>a.jsonl</th><th>b.jsonl</th>" in (tmp_path / "why/report.html").read_text()


def failed(path, **flags):
    return [each.question for each in grade(read_samples(path, Grading(**flags))).failures]


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("correct", True, False),
        ("Is Correct", "YES", "no"),
        ("score", 1.0, 0.5),
        ("reward", 1, -1),
        ("thumbs", "\N{THUMBS UP SIGN}\N{EMOJI MODIFIER FITZPATRICK TYPE-4}", "\N{THUMBS DOWN SIGN}"),
        ("feedback", "thumbs_up", "Thumbs Down"),
    ],
)
def test_a_verdict_is_read_as_people_write_it_and_a_missing_one_is_no_failure(tmp_path, column, good, bad):
    rows = [
        {"question": name, "answer": "Some words.", column: mark}
        for name, mark in zip("ABC", (good, bad, None), strict=True)
    ]
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    assert failed(write_rows(tmp_path / "a.jsonl", rows)) == failed(tmp_path / "a.csv") == ["B"]


def test_a_scale_needs_its_pass_score_unless_something_else_grades(tmp_path, capsys):
    rows = [{"question": f"Q{n}", "response": boxed(n)[0], "rating": n} for n in range(1, 6)]
    file = write_rows(tmp_path / "a.jsonl", rows)
    assert main(["diagnose", str(file), "--output", str(tmp_path / "why")]) == 2
    assert "runs from 1 to 5" in (error := capsys.readouterr().err)
    assert "--pass-score" in error
    assert failed(file, pass_score=3) == ["Q1", "Q2"]
    assert failed(write_rows(file, [row | {"answer": 2} for row in rows])) == ["Q1", "Q3", "Q4", "Q5"]
    assert "is ignored" in capsys.readouterr().err


def test_verdicts_that_contradict_the_gold_answers_count_and_are_named(diagnosed, capsys, tmp_path):
    diagnosed(
        [{"question": "Which refund?", "answer": 1, "responses": boxed(1, 2, 1), "correct": [False, False, True]}]
    )
    assert "its verdicts and its gold answers disagree on 1 responses" in capsys.readouterr().err
    assert [len(failed(tmp_path / "a.jsonl", ignore_verdicts=flag)) for flag in (False, True)] == [2, 1]
