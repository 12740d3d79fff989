"""The small JSON files that stand alone: a memory, a run's best round, and the record of `diagevo diagnose`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel

from diagevo.base.files import read_json, read_record, require_record, write_json
from diagevo.method.memory import Memory
from diagevo.recipe import migrations
from diagevo.store.run_directory import RunDirectory

BEST, DIAGNOSIS = "best.json", "diagnosis.json"


def read_memory(path: Path) -> Memory:
    return require_record(path, Memory, "is not a valid memory.")


class BestRound(BaseModel):
    """The round whose solver to use, in a run with validation questions."""

    round: int  # 0 is the untrained model
    reason: str
    judged_up_to: int
    has_stopped: bool
    accuracies: dict[int, float] = {}

    def __str__(self) -> str:
        name = f"round {self.round}" if self.round else "the untrained model"
        return f"{name}, {self.reason}"

    def among_rounds_up_to(self, last: int) -> "BestRound":
        if self.round <= last:
            return self
        accuracies = {number: value for number, value in self.accuracies.items() if number <= last}
        best = best_of(accuracies or {0: 0})
        return BestRound(round=best, reason=f"of the rounds up to {last}", judged_up_to=last, has_stopped=False)


def best_of(accuracies: Mapping[int, float]) -> int:
    """Return the best round, and the earliest among equals."""
    return max(sorted(accuracies), key=accuracies.__getitem__)


def read_best(run: RunDirectory) -> BestRound | None:
    fault = "does not name a best round. Delete it, and the run writes it again."
    best = read_record(run.root / BEST, BestRound, fault)
    if best is None:
        return None
    scores = {number: run.scores_folder(number) / "scores.json" for number in range(best.judged_up_to + 1)}
    current = migrations.best_round(read_json(run.root / BEST), scores)
    return BestRound(**current) if current else None


def held_out_by_model(run: RunDirectory) -> int:
    """Return the number of held-out problems whose label is a model's."""
    record = run.record(int(path.parent.name.removeprefix("round-")), "vote") if (path := run.held_out) else None
    return record.stats.get("held_out", {}).get("by_model", 0) if record else 0


def last_round(run: RunDirectory, planned: int) -> int:
    """Return the last round of a run whose recipe has `planned` rounds. The stop rule may have ended it sooner."""
    best = read_best(run)
    return min(best.judged_up_to, planned) if best and best.has_stopped else planned


class DiagnosisRecord(BaseModel):
    """Without `stats`, the diagnosis has only begun."""

    sources: list[str]
    failures_sha256: str
    settings: dict[str, Any]
    samples: dict[str, int]
    stats: Annotated[dict[str, Any] | None, AfterValidator(migrations.diagnosis_stats)] = None


def read_diagnosis(folder: Path) -> DiagnosisRecord | None:
    fault = "is not the record of a diagnosis. Move it away, or choose another folder."
    return read_record(folder / DIAGNOSIS, DiagnosisRecord, fault)


def write_diagnosis(folder: Path, record: DiagnosisRecord) -> None:
    write_json(folder / DIAGNOSIS, record.model_dump())
