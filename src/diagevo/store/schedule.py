"""Which stages each round of a run has. That depends on what the run started from."""

from dataclasses import dataclass

from diagevo.stages.catalog import BY_NAME, FETCH_STAGE, STAGES, Stage
from diagevo.store.run_directory import RunDirectory

Step = tuple[int, Stage]


@dataclass(frozen=True)
class Schedule:
    fetched_into: int | None = None  # a continued run's last round; 0 for a memory; 1 for a curriculum
    solver_only: bool = False

    @classmethod
    def of(cls, run: RunDirectory) -> "Schedule":
        number, record = run.fetch_record() or (None, None)
        return cls(number, solver_only=record is not None and record.stats["start"] == "curriculum")

    def stages(self, number: int) -> tuple[Stage, ...]:
        if number == self.fetched_into:
            return (FETCH_STAGE, BY_NAME["train_solver"]) if self.solver_only else (FETCH_STAGE,)
        return STAGES if number > (self.fetched_into or 0) and not self.solver_only else ()

    def steps(self, rounds: int) -> list[Step]:
        return [(number, stage) for number in range(rounds + 1) for stage in self.stages(number)]

    def trained_rounds(self, rounds: int) -> list[int]:
        return sorted({number for number, stage in self.steps(rounds) if stage != FETCH_STAGE})
