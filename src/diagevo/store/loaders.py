"""Opens what a run has stored or released."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from diagevo.method.memory import Memory
from diagevo.store.records import read_memory
from diagevo.store.release import IN_ROUND, Kind
from diagevo.store.release_sources import (
    Source,
    chosen_round,
    find_artifact,
    is_exported,
    local_folder,
    lone_file,
    rounds_with,
)
from diagevo.store.run_directory import RunDirectory

if TYPE_CHECKING:
    from datasets import Dataset


def load_curriculum(repo_id_or_run_dir: str | os.PathLike[str], round: int | None = None) -> "Dataset":
    """The kept questions of a round; of the latest round that has them when `round` is None.

    The source is a run directory, a release on the Hub (`ORG/NAME`), or folders from `diagevo publish --to-dir`.
    """
    path = _find(repo_id_or_run_dir, round, "curriculum")
    from datasets import Dataset

    from diagevo.store.tables import read_table

    return Dataset(read_table(path, is_foreign=True))


def load_memory(repo_id_or_run_dir: str | os.PathLike[str], round: int | None = None) -> Memory:
    """The memory after a round; after the latest when `round` is None.

    Takes the sources of `load_curriculum`, and a folder that `diagevo diagnose` wrote.
    """
    return read_memory(_find(repo_id_or_run_dir, round, "memory"))


def _find(source: Source, number: int | None, kind: Kind) -> Path:
    if path := lone_file(source, kind, number):
        return path
    name, folder = IN_ROUND[kind], local_folder(source)
    if folder and not is_exported(folder):  # a run's own file opens without its stage record
        return RunDirectory(folder).path(chosen_round(source, name, number, rounds_with(source, kind)), name)
    return find_artifact(source, kind, number).verified(name)
