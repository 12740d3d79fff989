"""Opens what a run has stored."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from diagevo.errors import InputError
from diagevo.method.memory import Memory
from diagevo.store.memory_file import read_memory
from diagevo.store.run_directory import CURRICULUM, MEMORY, RunDirectory

if TYPE_CHECKING:
    from datasets import Dataset


def load_curriculum(repo_id_or_run_dir: str | os.PathLike[str], round: int | None = None) -> "Dataset":
    """The kept questions of a round of a run directory; of the latest round that has them when `round` is None."""
    path = _find(repo_id_or_run_dir, round, CURRICULUM)
    from datasets import Dataset

    from diagevo.store.tables import read_table

    return Dataset(read_table(path))


def load_memory(repo_id_or_run_dir: str | os.PathLike[str], round: int | None = None) -> Memory:
    """The memory after a round of a run directory; after the latest round that has one when `round` is None."""
    return read_memory(_find(repo_id_or_run_dir, round, MEMORY))


def _find(source: str | os.PathLike[str], number: int | None, name: str) -> Path:
    run = RunDirectory(Path(source).expanduser())
    if not run.root.is_dir():
        raise InputError(f"{source} is not a directory. This release loads from run directories, not from the Hub.")
    available = [found for found in run.rounds() if run.path(found, name).is_file()]
    if not available:
        raise InputError(f"No round in {source} has a {name}.")
    if number is not None and number not in available:
        raise InputError(f"Round {number!r} of {source} has no {name}. These rounds have one: {available}.")
    return run.path(available[-1] if number is None else number, name)
