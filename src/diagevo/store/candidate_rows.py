"""A round's candidates as a reader wants them: each with its votes, its training responses and their diagnoses."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from diagevo.method.glossary import NOT_VOTED
from diagevo.store.run_directory import (
    ATTEMPTS,
    CANDIDATES,
    CURRICULUM,
    DIAGNOSES,
    PROPOSALS,
    RunDirectory,
    StageRecord,
)
from diagevo.store.tables import read_table
from diagevo.tasks.questions import format_fault

Row = dict[str, Any]

# What a row has where its table lacks the column.
_DEFAULTS: Row = {
    "id": None,
    "question": None,
    "mode": "given",
    "cause_ids": (),
    "document_id": None,
    "info": None,
    "reason": "kept",
    "duplicate_of": None,
    "pseudo_label": None,
    "p1": None,
    "p2": None,
    "votes": None,
    "response_count": None,
    "output": None,
}


def candidate_rows(
    run: RunDirectory, number: int, complete: Mapping[str, StageRecord], with_responses: bool
) -> list[Row]:
    """Read the latest table of questions that the `complete` stages left. Responses are gigabytes in a large run."""
    defaults = _DEFAULTS | ({"responses": ()} if with_responses else {})
    of_failed_vote = run.path(number, f"vote.partial/{CANDIDATES}")  # a vote that kept nothing leaves it
    if "vote" in complete:
        path = run.path(number, CANDIDATES)
    elif "generate" in complete and of_failed_vote.exists() and not run.is_in_use():
        path = of_failed_vote
    elif "generate" in complete:
        path, defaults["reason"] = run.path(number, PROPOSALS), NOT_VOTED
    elif not (path := run.path(number, CURRICULUM)).exists():  # a run may start from one
        return []
    rows = read_table(path, list(defaults), optional=defaults.keys() - {"id", "question"}).to_pylist()
    pattern = complete["generate"].settings["challenger"]["question_pattern"] if "generate" in complete else None
    return [
        {"round": number, **defaults, **row, "format_fault": fault_of(row, pattern), "training": []} for row in rows
    ]


def fault_of(row: Row, pattern: str | None) -> str | None:
    return None if row["question"] else format_fault(row.get("output") or "", pattern)


def add_training(rows: list[Row], folder: Path, complete: Collection[str], with_responses: bool) -> None:
    """Give each row the solver's responses to it in training. A diagnosed one has its outcome and its cause."""
    if "train_solver" not in complete:
        return
    by_id, diagnoses = {row["id"]: row for row in rows}, defaultdict(list)
    if with_responses and "diagnose" in complete:
        for each in read_table(folder / DIAGNOSES).to_pylist():
            diagnoses[each.pop("question_id"), each.pop("failed_response")].append(each)
    columns = ["question_id", "update", "reward", *["response"] * with_responses]
    for attempt in read_table(folder / ATTEMPTS, columns).to_pylist():
        name = attempt.pop("question_id")
        if with_responses:
            found = diagnoses[name, attempt["response"]]
            attempt["diagnosis"] = found.pop() if found else None
        if name in by_id:
            by_id[name]["training"].append(attempt)


def success_in_training(records: Mapping[str, StageRecord]) -> str:
    """Say what a positive reward means in this round."""
    if "train_solver" in records:
        solver = records["train_solver"].settings["solver"]
        if solver["reward"] != "label" or solver["shuffle_labels"]:
            return "got a positive reward"
        if records["train_solver"].settings.get("task"):
            return "were right"
    return "had the label"
