import json

import pyarrow.parquet as pq
from helpers import boxed, read_details, shared_file, shared_rows, stage_stats, write_rows

import diagevo
from diagevo.cli import main
from diagevo.commands.grading import grade
from diagevo.commands.samples import Reading, read_samples

ROWS = [
    {"question": "outvoted gold", "answer": 1, "responses": boxed(2, 2, 1)},
    {"question": "worked gold", "answer": "Take two from the three to get it. #### 1", "responses": boxed(5)},
    {"question": "bare gold", "answer": 1, "responses": [*boxed(None), ""]},
    {"question": "majority", "responses": boxed(3, 4, "3.0")},
    {"question": "tie", "responses": boxed(3, 3, 4, 4)},
    {"question": "lone vote", "responses": boxed(3, None)},
]


def test_gold_grades_where_a_row_has_it_and_the_majority_elsewhere(tmp_path):
    source = write_rows(tmp_path / "a.jsonl", ROWS)
    failures = (graded := grade(read_samples(source, Reading()))).failures
    assert [(each.question, each.failed_response, each.agreeing_response) for each in failures] == [
        *[("outvoted gold", *boxed(2, 1))] * 2,
        ("worked gold", *boxed(5), ROWS[1]["answer"]),
        ("bare gold", *boxed(None), "(No response was right.) The gold answer is \\boxed{1}."),
        ("majority", *boxed(4, 3)),
    ]
    assert list(graded.counts.values()) == [0, 3, 0, 1, 0, 2, 9, 6, 0, 1, 3, 1, 1, 0]
    failures = grade(read_samples(source, Reading(ignore_gold=True))).failures
    assert [each.failed_response for each in failures] == boxed(1, 4)


def test_real_outputs_fail_where_their_source_says():
    name = "samples/gsm8k_one_response_per_row.jsonl"
    failures = grade(read_samples(shared_file(name), Reading())).failures
    marked = [row["response"].strip() for row in shared_rows(name) if not row["source_marked_correct"]]
    assert sorted(each.failed_response for each in failures) == sorted(marked)


def test_an_evaluation_becomes_a_memory_that_a_run_starts_from(stored_run, capsys):
    command = ["diagnose", "v1/eval/untrained", "--output", "found", "--recipe", "tiny.yaml", "--max-failures", "99"]
    assert main(command) == 0
    details = read_details(stored_run / "eval/untrained", "sums")
    wrong = [text for row in details for text, mark in zip(row["responses"], row["correct"], strict=True) if not mark]
    diagnoses, memory = pq.read_table("found/diagnoses.parquet").to_pylist(), diagevo.load_memory("found")
    assert sorted(row["failed_response"] for row in diagnoses) == sorted(wrong)
    assert sum(cause.frequency for cause in memory.causes) == sum(bool(row["cause_id"]) for row in diagnoses) > 0
    assert memory.causes[0].description in (stored_run.parent / "found/report.html").read_text()
    [file] = stored_run.glob("eval/untrained/details/*")
    assert len(grade(read_samples(file, Reading())).failures) == len(wrong)

    capsys.readouterr()
    assert main(command) == main(["report", "found"]) == 0
    assert "already diagnosed" in capsys.readouterr().out
    assert main([*command, "--set", "seed=1"]) == main([*command, "--output", "v1/round-001"]) == 2
    assert "seed: was 0, is now 1" in capsys.readouterr().err

    root = diagevo.run("tiny.yaml", "next", overrides=["start.memory=found", "rounds=1"])
    assert stage_stats(root, 1)["vote"]["candidates_by_mode"]["single"] > 0
    assert "in the starting memory" in (root / "report.html").read_text()
    assert not (root / "progress.json").exists()


def test_samples_without_a_failure_give_an_empty_memory_and_ungradable_ones_an_error(stored_run, capsys):
    command = ["diagnose", "a.jsonl", "--output", "found", "--recipe", "tiny.yaml"]
    write_rows(stored_run.parent / "a.jsonl", ROWS[4:])
    assert main(command) == 2
    assert "no question has a verdict, a gold answer or a majority" in capsys.readouterr().err
    write_rows(stored_run.parent / "a.jsonl", [{"question": "?", "responses": boxed(1, 1)}])
    assert main([*command, "--diagnostician", "./absent"]) == 2
    assert main(command) == 0
    assert json.loads((stored_run.parent / "found/memory.json").read_text())["causes"] == []
