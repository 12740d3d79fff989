"""`best.json`: the round whose solver to use, in a run with a `stopping` section."""

from typing import Literal

from pydantic import BaseModel

from diagevo.base.files import read_record
from diagevo.store.run_directory import RunDirectory

BEST = "best.json"


class BestRound(BaseModel):
    round: int  # 0 is the untrained model
    by: Literal["validation", "signals"]
    reason: str
    judged_up_to: int
    has_stopped: bool

    def __str__(self) -> str:
        return f"{f'round {self.round}' if self.round else 'the untrained model'}, {self.reason}"


def read_best(run: RunDirectory) -> BestRound | None:
    return read_record(
        run.root / BEST, BestRound, "does not name a best round. Delete it, and the run writes it again."
    )


def last_round(run: RunDirectory, planned: int) -> int:
    """Of a run whose recipe has `planned` rounds."""
    best = read_best(run)
    return min(best.judged_up_to, planned) if best and best.has_stopped else planned
