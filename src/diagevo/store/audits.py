"""What `diagevo audit` stores for a round: a table of the oracle's votes, and a summary beside it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from diagevo.base.files import read_record, replacing, write_json
from diagevo.store.run_directory import RunDirectory, round_name
from diagevo.store.tables import write_table

_COLUMNS = {
    **dict.fromkeys(("id", "question", "mode", "pseudo_label", "oracle_label"), pa.string()),
    "oracle_p1": pa.float64(),
    "agrees": pa.bool_(),
    "responses": pa.list_(pa.string()),
}


class Agreement(BaseModel):
    """Over the questions on which the oracle has a majority."""

    questions: int
    value: float
    low: float
    high: float


class Audit(BaseModel):
    round: int
    oracle: str
    curriculum_sha256: str
    settings: dict[str, Any]
    questions: int
    undecided: int  # the oracle gave no answer, or its votes tied
    agreement: Agreement | None
    by_mode: dict[str, Agreement]
    usage: dict[str, int]


def audit_path(run: RunDirectory, number: int, key: str) -> Path:
    return run.audits / f"{round_name(number)}-{key}.json"


def audit_paths(run: RunDirectory, number: int) -> list[Path]:
    return sorted(run.audits.glob(audit_path(run, number, "*").name))


def write_audit(path: Path, audit: Audit, rows: Iterable[dict[str, Any]]) -> None:
    with replacing(path.with_suffix(".parquet")) as partial:
        write_table(partial, _COLUMNS, rows)
    write_json(path, audit.model_dump())


def read_audit(path: Path) -> Audit | None:
    return read_record(path, Audit, "is not an audit. Delete it, and run `diagevo audit` again.")
