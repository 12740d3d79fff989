"""Deletes the models of old rounds, once nothing needs them."""

import shutil

from diagevo.base.console import say
from diagevo.base.files import write_json
from diagevo.runner.callbacks import Callback, RoundEnd
from diagevo.store.records import read_best
from diagevo.store.run_directory import CHALLENGER, PRUNED, SOLVER
from diagevo.store.schedule import Schedule


class Pruner(Callback):
    def on_round_end(self, end: RoundEnd) -> None:
        if keep := self._recipe.runtime.keep_checkpoints:
            trained = Schedule.of(self._run).trained_rounds(end.number)
            best = read_best(self._run)
            needed = end.needed_models.intersection(trained)  # no callback needs a model that was fetched
            needed.add(best.round if best else 0)
            needed.add(self._run.round_before(self._runner.rounds_with_solver[-1] + 1, SOLVER))
            for number in range(1, end.number - keep + 1):
                if number not in needed:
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
