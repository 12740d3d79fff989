"""Decides what is complete, and refuses to build on results that no longer fit the recipe or each other."""

from collections.abc import Callable, Mapping
from typing import Any

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.base.files import RECIPE, sha256
from diagevo.recipe import migrations
from diagevo.recipe.changes import differences
from diagevo.recipe.schema import Recipe
from diagevo.stages import declaration, settings_of
from diagevo.store.run_directory import CHALLENGER, PRUNED, SOLVER, RunDirectory, StageRecord, StoredFile, round_name
from diagevo.store.schedule import Schedule, Step, present_records
from diagevo.store.unfinished import Unfinished


def completed_steps(run: RunDirectory, recipe: Recipe, warn: Callable[[str], None] = warn) -> list[Step]:
    """Return every step up to the last one whose results are all there."""
    order = Schedule.of(run).steps(max(run.rounds(), default=0))
    records = [run.record(number, stage) for number, stage in order]
    missing = [_missing_outputs(run, record) if record else [] for record in records]
    done = max((index + 1 for index, record in enumerate(records) if record and not missing[index]), default=0)
    produced: dict[str, StoredFile] = {}
    changes: dict[str, None] = {}
    for (number, stage), record in zip(order[:done], records, strict=False):
        if record is None or any(produced.get(name) != file for name, file in record.inputs.items()):
            raise InputError(
                f"{run.root} has later results, but the record of round {number} {stage} is missing or comes "
                f"from another run. Restore it, or delete {round_name(number)} and the rounds after it."
            )
        produced.update(record.outputs)
        changes.update(dict.fromkeys(_changes(run, record.settings, recipe, stage)))
    if changes:
        raise InputError(
            f"{run.root} has complete stages that used other settings:\n  " + "\n  ".join(changes) + "\n"
            f"Resume with the settings in {run.root / RECIPE}, or choose another --output-dir. "
            f"There, {run.continuing_flag} goes on from this run's best or last whole round."
        )
    for index, names in enumerate(missing):
        if names := [name for name in names if index >= done or not _is_pruned(run, name)]:
            outcome = "The run goes on unless a stage needs it." if index < done else "Its stage runs again."
            warn(f"{run.root / names[0]} is missing. {outcome}")
    return order[:done]


def complete_rounds(run: RunDirectory, recipe: Recipe) -> list[int]:
    """Return the rounds that this run has trained to their end."""
    complete, schedule = completed_steps(run, recipe, warn=lambda text: None), Schedule.of(run)
    trained = schedule.trained_rounds(max(run.rounds(), default=0))
    return [number for number in trained if (number, schedule.stages(number)[-1]) in complete]


def steps_to_resume_after(run: RunDirectory, recipe: Recipe) -> list[Step]:
    """Return the complete steps, if the run can go on from them with this recipe."""
    complete, was_fetched = completed_steps(run, recipe), Schedule.of(run).fetched_into is not None
    _check_unfinished(run, recipe, len(complete))
    if complete and recipe.start.sources and not was_fetched:
        raise InputError(f"{run.root} began without a `start` section. Choose another --output-dir.")
    if was_fetched and not recipe.start.sources:
        raise InputError(f"{run.root} began with a `start` section. Resume with the settings in {run.root / RECIPE}.")
    return complete


def _check_unfinished(run: RunDirectory, recipe: Recipe, complete: int) -> None:
    """Refuse settings under which the interrupted stage, the one after `complete` steps, would start again."""
    for number, stage in Schedule.of(run).steps(max(run.rounds(), default=0))[complete : complete + 1]:
        unfinished = Unfinished(run.unfinished(number, stage))
        if changes := _changes(run, unfinished.bound_settings(), recipe, stage):
            raise InputError(
                f"Round {number} {stage} was begun with other settings:\n  " + "\n  ".join(changes) + "\n"
                f"Resume with the settings in {run.root / RECIPE}, or delete {unfinished.folder} to begin it again."
            )


def settings_to_bind(run: RunDirectory, recipe: Recipe, number: int, stage: str) -> dict[str, Any]:
    """Return the stage's settings. Unfinished work keeps its own spelling of them, which its checkpoint names."""
    bound = Unfinished(run.unfinished(number, stage)).bound_settings()
    is_same = bound and not _changes(run, bound, recipe, stage)
    return bound if is_same else settings_of(recipe, stage)


def _changes(run: RunDirectory, used: dict[str, Any], recipe: Recipe, stage: str) -> list[str]:
    now = settings_of(recipe, stage)
    return list(differences(migrations.settings(used, now, run.root), now)) if used else []


def damage(run: RunDirectory, records: Mapping[Step, StageRecord]) -> str | None:
    """Say which file has the wrong size, or is missing from the latest results. Earlier models may be deleted."""
    latest = {stage: record for (_, stage), record in records.items()}.values()
    try:
        missing = [name for record in records.values() for name in _missing_outputs(run, record) if record in latest]
    except InputError as error:
        return str(error)
    return next((str(_damaged(run, name, "is missing")) for name in missing if not _is_pruned(run, name)), None)


def _is_pruned(run: RunDirectory, name: str) -> bool:
    folder, top, *_ = name.split("/")
    return top in (CHALLENGER, SOLVER) and (run.root / folder / PRUNED).exists()


def _missing_outputs(run: RunDirectory, record: StageRecord) -> list[str]:
    for name, file in record.outputs.items():
        if (run.root / name).is_file() and (size := (run.root / name).stat().st_size) != file.size:
            fault = f"it is truncated to {size:,}" if size < file.size else f"it has {size:,} instead"
            raise _damaged(run, name, f"has changed since it was written: {fault} of {file.size:,} bytes")
    return [name for name in record.outputs if not (run.root / name).is_file()]


def verified_inputs(run: RunDirectory, number: int, stage: str) -> dict[str, StoredFile]:
    """Return the files that a stage is about to read, after checking that each is what an earlier stage wrote."""
    wanted = [f"{round_name(number)}/{name}" for name in declaration(stage).reads]
    before = {name: run.round_before(number, name) for name in declaration(stage).reads_previous}
    wanted += [f"{round_name(earlier)}/{name}" for name, earlier in before.items()]
    steps = Schedule.of(run).steps(number)
    records = [run.record(earlier, made_by) for earlier, made_by in steps if earlier in (number, *before.values())]
    inputs = {
        name: file
        for record in records
        if record
        for name, file in record.outputs.items()
        if "/".join(name.split("/")[:2]) in wanted
    }
    for name, file in inputs.items():
        if not (run.root / name).is_file():
            raise _damaged(run, name, f"is missing, and round {number} {stage} needs it")
        if sha256(run.root / name) != file.sha256:
            raise _damaged(run, name, "has changed since it was written")
    return inputs


def _damaged(run: RunDirectory, name: str, fault: str) -> InputError:
    records = present_records(run)
    steps = list(records)
    first = next((index for index, record in enumerate(records.values()) if name in record.outputs), len(steps))
    redo = [f"{round_name(number)}/stages/{stage}.json" for number, stage in steps[first:] if number == steps[first][0]]
    later = [round_name(number) for number in run.rounds() if redo and number > steps[first][0]]
    return InputError(
        f"{run.root / name} {fault}. Restore it from a copy. Or, to run its stage and the later ones again, delete "
        f"these in {run.root}: {' '.join([*redo, *later]) or name}"
    )
