"""Deletes the models of old rounds, once nothing needs them."""

import shutil
from collections.abc import Callable

from diagevo.base.console import say
from diagevo.base.files import write_json
from diagevo.store.run_directory import CHALLENGER, PRUNED, SOLVER, RunDirectory


class Pruner:
    def __init__(self, run: RunDirectory, keep: int | None, first_trained: int) -> None:
        self._run, self._keep, self._first_trained = run, keep, first_trained
        self._conditions: list[Callable[[int], bool]] = []

    def wait_for(self, is_done_with: Callable[[int], bool]) -> None:
        """A round that this run trained stays until `is_done_with` it."""
        self._conditions.append(is_done_with)

    def prune(self, latest: int) -> None:
        """`latest` is a complete round."""
        for number in range(1, latest - self._keep + 1) if self._keep else ():
            if number < self._first_trained or all(is_done_with(number) for is_done_with in self._conditions):
                self._delete(number)

    def _delete(self, number: int) -> None:
        trash = self._run.path(number, "pruning.partial")
        if models := [path for name in (CHALLENGER, SOLVER) if (path := self._run.path(number, name)).is_dir()]:
            # Moved away at once, so that a kill leaves no half of a model where a whole one is expected.
            trash.mkdir(exist_ok=True)
            write_json(self._run.path(number, PRUNED), {})
            for path in models:
                path.rename(trash / path.name)
            say(f"round {number}: its models are deleted (runtime.keep_checkpoints)")
        shutil.rmtree(trash, ignore_errors=True)
