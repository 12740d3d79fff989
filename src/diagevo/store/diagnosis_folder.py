"""What `diagevo diagnose` writes: a memory that belongs to no run, and the record of how it was made."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from diagevo.base.files import read_record, write_json

DIAGNOSIS = "diagnosis.json"


class DiagnosisRecord(BaseModel):
    """Without `stats`, the diagnosis has only begun."""

    sources: list[str]
    failures_sha256: str
    settings: dict[str, Any]
    samples: dict[str, int]
    stats: dict[str, Any] | None = None


def read_diagnosis(folder: Path) -> DiagnosisRecord | None:
    fault = "is not the record of a diagnosis. Move it away, or choose another folder."
    return read_record(folder / DIAGNOSIS, DiagnosisRecord, fault)


def write_diagnosis(folder: Path, record: DiagnosisRecord) -> None:
    write_json(folder / DIAGNOSIS, record.model_dump())
