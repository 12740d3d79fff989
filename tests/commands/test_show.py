import json
import shutil

import pytest
from helpers import edit_rows

from diagevo.cli import main
from diagevo.store.tables import read_table


def shown(capsys, *arguments):
    assert main(["show", "v1", *arguments]) == 0
    out = capsys.readouterr().out
    return json.loads(out) if "--json" in arguments else out


def stored(run, name, rounds=(1, 2)):
    return [row for number in rounds for row in read_table(run / f"round-00{number}/{name}.parquet").to_pylist()]


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ("", lambda row: True),
        ("--round 2 --reason malformed", lambda row: row["id"] > "r002" and row["reason"] == "malformed"),
        ("--mode single --reason kept", lambda row: row["mode"] == "single" and row["kept"]),
        ("--cause C2", lambda row: "C2" in row["cause_ids"]),
        ("--search HATS", lambda row: "hats" in (row["question"] or row["output"])),
    ],
)
def test_the_selection_is_that_of_the_stored_table(stored_run, capsys, arguments, wanted):
    expected = [row["id"] for row in stored(stored_run, "candidates") if wanted(row)]
    assert expected
    assert [row["id"] for row in shown(capsys, "--json", *arguments.split())["candidates"]] == expected
    lines = shown(capsys, "--brief", *arguments.split()).splitlines()
    assert [line.split()[0] for line in lines if line.startswith("r00")] == expected


def test_a_candidate_has_its_votes_its_training_and_its_diagnoses_in_full(stored_run, capsys):
    diagnosis = next(row for row in stored(stored_run, "diagnoses", [2]) if row["cause_id"])
    name, long = diagnosis["question_id"], "x" * 50_000 + "\x1b[2J end"
    edit_rows(stored_run / "round-002/candidates.parquet", lambda row: {"responses": [long, *row["responses"][1:]]})
    [row] = shown(capsys, "--id", name, "--json")["candidates"]
    attempts = [each for each in stored(stored_run, "attempts") if each["question_id"] == name]
    assert (row["responses"][0], row["voted_by"]) == (long, "the solver of round 1")
    assert [each["response"] for each in row["training"]] == [each["response"] for each in attempts]
    text = shown(capsys, "--id", name)
    assert long.replace("\x1b", r"\x1b") in text
    assert f"{sum(each['reward'] > 0 for each in attempts)} of 4 responses had the label" in text
    assert f"diagnosed as {diagnosis['cause_id']} (" in text


def test_a_round_that_has_not_voted_shows_its_proposals_or_its_failed_vote(stored_run, capsys):
    (stored_run / "round-002/stages/vote.json").unlink()
    assert "40 not_voted" in shown(capsys, "--round", "2")
    (stored_run / "round-002/vote.partial").mkdir()
    shutil.move(stored_run / "round-002/candidates.parquet", stored_run / "round-002/vote.partial")
    assert "16 malformed" in shown(capsys, "--round", "2")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--round 3", "It has: 1, 2"), ("--reason too-hard", "Did you mean too_hard?"), ("--cause C99", "It has: C1, ")],
)
def test_what_the_run_lacks_is_refused(stored_run, capsys, arguments, message):
    assert main(["show", "v1", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
