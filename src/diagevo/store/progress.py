"""`progress.json`: how far the stage that is under way has come. No result depends on it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pydantic import BaseModel

from diagevo.base.console import Bar, watching
from diagevo.base.errors import DiagevoError, InputError
from diagevo.base.files import read_record, write_json
from diagevo.base.secrets import for_logs
from diagevo.store.run_directory import RunDirectory
from diagevo.store.unfinished import Unfinished

PROGRESS = "progress.json"
_SECONDS_BETWEEN_WRITES = 2


class Count(BaseModel):
    label: str
    done: float
    total: int
    unit: str


class Progress(BaseModel):
    round: int
    stage: str
    started: float  # seconds since the epoch; moved back by the work that is taken over from earlier attempts
    updated: float
    counts: list[Count] = []  # outermost first
    error: str | None = None


def read_progress(run: RunDirectory) -> Progress | None:
    """Return None if the file is missing or damaged, or if the run removes it at this moment."""
    try:
        return read_record(run.root / PROGRESS, Progress, "is damaged.")
    except InputError:
        return None


@contextmanager
def recording(run: RunDirectory, number: int, stage: str, unfinished: Unfinished | None = None) -> Iterator[None]:
    """Record a stage's progress. The file is removed if the stage succeeds, and otherwise says how it ended."""
    began = time.time()
    state = Progress(round=number, stage=stage, started=began, updated=0)

    def write() -> None:
        state.started, state.updated = began - (unfinished.seconds if unfinished else 0), time.time()
        with suppress(OSError):  # a full disk is for the stage to report
            write_json(run.root / PROGRESS, state.model_dump())

    def on_update(bars: Sequence[Bar]) -> None:
        state.counts = [Count(label=b.label, done=b.done, total=b.total, unit=b.unit) for b in bars]
        if time.time() - state.updated >= _SECONDS_BETWEEN_WRITES:
            write()

    write()
    try:
        with watching(on_update):
            yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            state.error = "interrupted"
        elif isinstance(error, DiagevoError) and str(error):
            state.error = for_logs(str(error))
        else:  # a library's message may quote a key, so it is not stored
            state.error = f"{type(error).__name__}; see the run's log"
        write()
        raise
    (run.root / PROGRESS).unlink(missing_ok=True)
