"""Which stages each round of a run has, and which of them have left a record."""

from dataclasses import dataclass

from diagevo.store.run_directory import FETCH, RunDirectory, StageRecord

STAGES = ("train_challenger", "generate", "vote", "train_solver", "diagnose")  # each is a module of diagevo.stages

Step = tuple[int, str]  # a round and a stage


@dataclass(frozen=True)
class Schedule:
    """A run that starts from something has a `fetch` stage in place of the stages that would have made it."""

    fetched_into: int | None = None  # a continued run's last round; 0 for a memory; 1 for a curriculum
    solver_only: bool = False

    @classmethod
    def of(cls, run: RunDirectory) -> "Schedule":
        number, record = run.fetch_record() or (None, None)
        return cls(number, solver_only=record is not None and record.stats["start"] == "curriculum")

    def stages(self, number: int) -> tuple[str, ...]:
        if number == self.fetched_into:
            return (FETCH, "train_solver") if self.solver_only else (FETCH,)
        return STAGES if number > (self.fetched_into or 0) and not self.solver_only else ()

    def steps(self, rounds: int) -> list[Step]:
        return [(number, stage) for number in range(rounds + 1) for stage in self.stages(number)]

    def trained_rounds(self, rounds: int) -> list[int]:
        return sorted({number for number, stage in self.steps(rounds) if stage != FETCH})


def present_records(run: RunDirectory) -> dict[Step, StageRecord]:
    """Return the stages' records up to the first that is missing. No other file is checked."""
    records = {}
    for number, stage in Schedule.of(run).steps(max(run.rounds(), default=0)):
        if (record := run.record(number, stage)) is None:
            break
        records[number, stage] = record
    return records
