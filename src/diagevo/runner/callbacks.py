"""How work hangs on the end of a round. `loop.CALLBACKS` lists the callbacks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from diagevo.base.console import warn
from diagevo.runner.runner import Runner


@dataclass
class RoundEnd:
    number: int
    is_last: bool  # a callback sets this to end the run after this round
    is_new: bool  # False when every stage of the round was complete before this attempt
    needed_models: set[int] = field(default_factory=set)  # a callback adds the rounds whose models must not be pruned


class Callback:
    """Runs on the leader. All callbacks are made before any starts, so a quick check belongs in `__init__`."""

    is_on = True  # False when the recipe does not ask for it

    def __init__(self, runner: Runner) -> None:
        self._runner, self._recipe, self._run = runner, runner.recipe, runner.directory

    def on_start(self) -> None:
        """Called before the first round."""

    def on_round_end(self, end: RoundEnd) -> None:
        """Called after each round. A run that resumes calls it for the complete rounds too."""

    def on_end(self) -> None:
        """Called after the last round or a failure, but not after an interrupt."""


@contextmanager
def started(kinds: Sequence[type[Callback]], runner: Runner) -> Iterator[list[Callback]]:
    callbacks = [callback for kind in kinds if (callback := kind(runner)).is_on]
    for callback in callbacks:
        callback.on_start()
    try:
        yield callbacks
    except Exception:
        for callback in callbacks:
            callback.on_end()
        raise
    for callback in callbacks:
        callback.on_end()


class Reporter(Callback):
    """Writes the report, and prints its warnings about the round."""

    def on_round_end(self, end: RoundEnd) -> None:
        if end.is_last or end.is_new:
            from diagevo.report.page import refresh_report  # slow to import

            for symptom in refresh_report(self._run.root):
                if symptom.round == end.number:
                    warn(str(symptom))
