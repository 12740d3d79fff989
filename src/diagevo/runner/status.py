"""Reads from a run's directory, without disturbing it, where the run stands and how long it will take."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from diagevo.base.console import duration
from diagevo.base.files import RECIPE
from diagevo.recipe.reading import load_recipe
from diagevo.runner.resume import damage
from diagevo.store.progress import Count, Progress, read_progress
from diagevo.store.records import last_round
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Schedule, present_records

# These are the stages' shares of a round's time in the paper. They stand in for stages that are not timed yet.
_PAPER_SHARES = {"train_challenger": 27.1, "generate": 10.9, "vote": 30.3, "train_solver": 25.9, "diagnose": 5.7}
_MIN_SHARE_FOR_PACE = 0.05  # of a stage; before that, its time is mostly the loading of models
_HEARTBEAT_SECONDS = 600


@dataclass
class Status:
    """Its fields are the keys of `diagevo status --json`."""

    run: str
    state: Literal["running", "stopped", "finished", "damaged"]
    rounds: int | None = None
    rounds_complete: int = 0
    round: int | None = None  # with `stage`: what is running, or what would run next
    stage: str | None = None
    stages_complete: int = 0
    stages_total: int | None = None
    progress: float | None = None  # the share of the stage that is done
    activity: list[dict[str, Any]] = field(default_factory=list)
    elapsed_seconds: float = 0.0
    stage_eta_seconds: float | None = None
    eta_seconds: float | None = None
    eta_basis: Literal["measured", "paper_shares"] | None = None
    error: str | None = None


def read_status(run: RunDirectory) -> Status:
    progress, is_in_use = read_progress(run), run.is_in_use()
    if is_in_use is None:
        is_in_use = bool(progress and not progress.error and time.time() - progress.updated < _HEARTBEAT_SECONDS)
    status = Status(str(run.root), "running" if is_in_use else "stopped")
    if not (run.root / RECIPE).is_file():  # it is stored once the models are checked
        return status
    schedule, records = Schedule.of(run), present_records(run)
    last = max([last_round(run, load_recipe(run.root / RECIPE).rounds), *(number for number, _ in records)])
    steps = schedule.steps(last)
    left, trained = steps[len(records) :], schedule.trained_rounds(last)
    status.rounds, status.stages_complete, status.stages_total = trained[-1], len(records), len(steps)
    status.rounds_complete = max(left[0][0] - 1, 0) if left else trained[-1]
    status.elapsed_seconds = round(sum(record.stats["seconds"] for record in records.values()), 2)
    status.round, status.stage = left[0] if left else (None, None)
    if not is_in_use and (fault := damage(run, records)):
        status.state, status.error = "damaged", fault
        return status
    if not left and not is_in_use:
        status.state, status.eta_seconds = "finished", 0.0
        return status

    if progress and (progress.round, progress.stage) not in records:
        status.round, status.stage = progress.round, progress.stage
        status.activity = [count.model_dump() for count in progress.counts]
        status.progress, status.error = _share_done(progress.counts), None if is_in_use else progress.error
    timed = {
        name: fmean(record.stats["seconds"] for (_, stage), record in records.items() if stage == name)
        for name in {stage for _, stage in records} & set(_PAPER_SHARES)
    }
    is_under_way = is_in_use and progress and left and (progress.round, progress.stage) == left[0]
    _estimate(status, [stage for _, stage in left], timed, progress if is_under_way else None)
    return status


def _share_done(counts: Sequence[Count]) -> float | None:
    return round(counts[0].done / counts[0].total, 4) if counts and counts[0].total else None


def _estimate(status: Status, left: Sequence[str], timed: Mapping[str, float], current: Progress | None) -> None:
    spent = 0.0
    if current:
        spent = max(0.0, time.time() - current.started)
        status.elapsed_seconds = round(status.elapsed_seconds + spent, 2)
        whole = timed.get(current.stage)
        if status.progress and status.progress >= _MIN_SHARE_FOR_PACE:
            by_pace = (current.updated - current.started) / status.progress
            whole = by_pace if whole is None else status.progress * by_pace + (1 - status.progress) * whole
        if whole is not None:
            status.stage_eta_seconds = round(max(0.0, whole - spent), 1)
            timed = {current.stage: whole, **timed}
    if not timed or not left:
        return
    scale = sum(timed.values()) / sum(_PAPER_SHARES[name] for name in timed)
    seconds = [timed.get(name, scale * _PAPER_SHARES.get(name, 0)) for name in left]
    first = max(0.0, seconds[0] - spent) if status.stage_eta_seconds is None else status.stage_eta_seconds
    status.eta_seconds = round(first + sum(seconds[1:]), 1)
    status.eta_basis = "measured" if set(left) <= set(timed) else "paper_shares"


def describe_status(status: Status) -> str:
    lines = [f"{status.run}: {status.state}"]
    if status.stages_total is None:
        return f"{lines[0]}, before its first stage"
    rows = {
        "complete": f"{status.rounds_complete} of {status.rounds} rounds, "
        f"{status.stages_complete} of {status.stages_total} stages",
        "elapsed": duration(status.elapsed_seconds),
    }
    if status.stage:
        share = "" if status.progress is None else f", {status.progress:.0%} done"
        eta = "" if status.stage_eta_seconds is None else f", about {duration(status.stage_eta_seconds)} left"
        rows["stage" if status.state == "running" else "next"] = f"round {status.round} {status.stage}{share}{eta}"
    if status.state == "running" and status.activity:
        rows["now"] = "{label}: {done:,.0f} of {total:,} {unit}s".format(**status.activity[-1])
    if status.stages_complete < status.stages_total:
        rough = "; rough until every stage has run once" * (status.eta_basis == "paper_shares")
        known = status.eta_seconds is not None
        rows["ETA"] = f"{duration(status.eta_seconds or 0)} of running{rough}" if known else "not known yet"
    if status.error:
        rows["cause"] = status.error.replace("\n", "\n" + " " * 12)
    return "\n".join([*lines, *(f"  {name:<10}{text}" for name, text in rows.items())])
