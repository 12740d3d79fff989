"""Copies the user's plug-ins into the run, and refuses one that has changed since a stage used it."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.base.files import replacing
from diagevo.recipe.plugins import FAILURE, setting_of, source_file, use_copies
from diagevo.recipe.schema import Recipe
from diagevo.stages import declaration
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Schedule, Step, present_records
from diagevo.store.unfinished import Unfinished


def copy_plugins(
    run: RunDirectory, recipe: Recipe, complete: Sequence[Step], only_check: bool = False
) -> dict[str, Path]:
    """Return the run's copy of each plug-in, by its key. A copy lies in a folder that is named after its hash."""
    used = {step: record.plugins for step in complete if (record := run.record(*step))}
    for step in Schedule.of(run).steps(max(run.rounds(), default=0))[len(complete) : len(complete) + 1]:
        used[step] = Unfinished(run.unfinished(*step)).bound_plugins()
    copies = {}
    for key, name in recipe.plugins.items():
        earlier = {run.plugins / files[key]: step for step, files in used.items() if key in files}
        if (original := source_file(name)) is None:
            copies[key] = _latest_copy(key, name, list(earlier))
            continue
        code = original.read_bytes()
        copies[key] = run.plugins / _hash(code) / original.name
        for copy, (number, stage) in earlier.items():
            # A plug-in that has failed must be mended, or its run could never end.
            if copy.parent != copies[key].parent and not copy.with_name(FAILURE).exists():
                raise InputError(
                    f"The plug-in {name} ({key}) has changed since round {number} {stage} used it. To resume, restore "
                    f"{original} from {copy}. To go on with the new code, choose another --output-dir, with "
                    f"{run.continuing_flag} to keep this run's whole rounds."
                )
        if earlier and copies[key] not in earlier:
            warn(
                f"{original} has changed since a plug-in in it failed. "
                f"The work that {key} has done keeps the results of the old code."
            )
        if not only_check:
            with replacing(copies[key]) as partial:
                partial.write_bytes(code)
    return copies


@contextmanager
def copies_of_missing_plugins(run: RunDirectory, recipe: Recipe) -> Iterator[None]:
    """In here, a plug-in whose file is gone is loaded from the copy that the run's latest stage used."""
    records = present_records(run) if recipe.plugins and run.exists() else {}
    files = {key: run.plugins / name for record in records.values() for key, name in record.plugins.items()}
    missing = {key: name for key, name in recipe.plugins.items() if key in files and not source_file(name)}
    use_copies({name: _latest_copy(key, name, [files[key]]) for key, name in missing.items()})
    try:
        yield
    finally:
        use_copies({})


def _latest_copy(key: str, name: str, copies: Sequence[Path]) -> Path:
    fault = f"{key} = {name!r} cannot be loaded: {name.rpartition(':')[0]} does not exist"
    if not copies or not copies[-1].is_file() or ".py:" not in name:
        raise InputError(f"{fault}.")
    if _hash(copies[-1].read_bytes()) != copies[-1].parent.name:
        raise InputError(f"{fault}, and the run's copy {copies[-1]} has changed. Put the file back where it was.")
    say(f"{name.rpartition(':')[0]} does not exist, so the run goes on with its copy, {copies[-1]}.")
    return copies[-1]


def used_by(stage: str, copies: Mapping[str, Path]) -> dict[str, str]:
    """Return the copies that decide a stage's result, as its record names them."""
    settings = declaration(stage).settings
    return {
        key: f"{copy.parent.name}/{copy.name}"
        for key, copy in copies.items()
        if setting_of(key) in settings or key.partition(".")[0] in settings
    }


def _hash(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()[:16]
