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
from diagevo.store.run_directory import RunDirectory


@dataclass(frozen=True)
class _Job:
    root: Path
    recipe: Recipe
    up_to: int | None  # None only checks access


_JOB_FORMAT = TypeAdapter(_Job)


class Publisher:
    def __init__(self, recipe: Recipe, run: RunDirectory) -> None:
        self._recipe, self._root = recipe, run.root
        self._upload: threading.Thread | None = None
        self._wanted, self._published = 0, 0

    def check_access(self) -> None:
        try:
            self._call(None)
        except InputError as error:
            raise InputError(f"{error} To train without publishing, add --set publish.repo=null.") from None
        except DiagevoError as error:
            warn(f"Training goes on, but write access to {self._recipe.publish.repo} was not checked. {error}")

    def publish(self, number: int) -> None:
        """Returns at once. The upload follows the one before, and takes along any round that this left behind."""
        self._wanted = number
        self._upload = threading.Thread(target=self._publish_after, args=(self._upload, number), daemon=True)
        self._upload.start()

    def has_published(self, number: int) -> bool:
        return number <= self._published

    def finish(self) -> None:
        if self._upload and self._upload.is_alive():
            say("Waiting for the upload to the Hub. It can be interrupted; `diagevo publish` catches up.")
            self._upload.join()
        if self._published < self._wanted:
            warn(f"Not every round is on the Hub. `diagevo publish {shlex.quote(str(self._root))}` catches up.")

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
        run_child(__name__, _JOB_FORMAT.dump_json(_Job(self._root, self._recipe, up_to)), "publishes to the Hub")


def main(job_json: bytes) -> None:
    from huggingface_hub.utils import disable_progress_bars

    from diagevo.publishing.hub import check_access, publish_to_hub
    from diagevo.publishing.rounds import Releasable

    disable_progress_bars()  # they would tangle with those of the training
    job = _JOB_FORMAT.validate_json(job_json)
    source = Releasable(RunDirectory(job.root), job.recipe, job.recipe.publish, job.up_to)
    (check_access if job.up_to is None else publish_to_hub)(source)
