"""Publishing during a run. It has a process of its own, so a slow Hub holds up no training and a crash costs none."""

import shlex
import threading
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from diagevo.base.console import say, warn
from diagevo.base.errors import DiagevoError, InputError
from diagevo.models.processes.child import run_child
from diagevo.recipe.schema import Recipe
from diagevo.runner.callbacks import Callback, RoundEnd
from diagevo.runner.resume import complete_rounds
from diagevo.runner.runner import Runner
from diagevo.store.run_directory import RunDirectory


@dataclass(frozen=True)
class _Job:
    root: Path
    recipe: Recipe
    up_to: int | None  # None only checks access


_JOB_FORMAT = TypeAdapter(_Job)


class Publisher(Callback):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self.is_on = bool(self._recipe.publish.repo)
        self._upload: threading.Thread | None = None
        self._wanted, self._published = 0, 0
        if self.is_on:
            self._check_access()

    def _check_access(self) -> None:
        try:
            self._call(None)
        except InputError as error:
            raise InputError(f"{error} To train without publishing, add --set publish.repo=null.") from None
        except DiagevoError as error:
            warn(f"Training goes on, but write access to {self._recipe.publish.repo} was not checked. {error}")

    def on_round_end(self, end: RoundEnd) -> None:
        """Start an upload. It waits for the one before, and takes along any round that this left behind."""
        self._wanted = end.number
        self._upload = threading.Thread(target=self._publish_after, args=(self._upload, end.number), daemon=True)
        self._upload.start()
        if end.is_last:
            self._wait()  # so that the last pruning can delete what has gone up
        end.needed_models.update(range(self._published + 1, end.number + 1))

    def _wait(self) -> None:
        if self._upload and self._upload.is_alive():
            say("Waiting for the upload to the Hub. It can be interrupted; `diagevo publish` catches up.")
            self._upload.join()

    def on_end(self) -> None:
        self._wait()
        if self._published < self._wanted:
            warn(f"Not every round is on the Hub. `diagevo publish {shlex.quote(str(self._run.root))}` catches up.")

    def _publish_after(self, earlier: threading.Thread | None, number: int) -> None:
        if earlier:
            earlier.join()
        if number < self._wanted:
            return  # a later upload is waiting, and takes this round along
        try:
            self._call(number)
            self._published = number
        except Exception as error:  # whatever it is, it must not cost a round
            warn(f"Training goes on, but round {number} was not published. {error}")

    def _call(self, up_to: int | None) -> None:
        run_child(__name__, _JOB_FORMAT.dump_json(_Job(self._run.root, self._recipe, up_to)), "publishes to the Hub")


def main(job_json: bytes) -> None:
    from huggingface_hub.utils import disable_progress_bars

    from diagevo.publishing.hub import check_access, publish_to_hub
    from diagevo.publishing.rounds import Releasable

    disable_progress_bars()  # they would tangle with those of the training
    job = _JOB_FORMAT.validate_json(job_json)
    run = RunDirectory(job.root)
    rounds = [number for number in complete_rounds(run, job.recipe) if number <= (job.up_to or number)]
    source = Releasable(run, job.recipe, job.recipe.publish, rounds)
    (check_access if job.up_to is None else publish_to_hub)(source)
