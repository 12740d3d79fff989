"""Ends a job of many processes when none of them has made progress for a set time.

A rank that hangs does not close its connections, so the others would wait for it for ever. They soon all do, and that
is what is watched for: a rank may rest for as long as another one works.
"""

import faulthandler
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from diagevo.base.console import watching

_CHECKS = 20  # in the set time. Counting checks and not seconds keeps a suspended job from seeming stalled.


@dataclass
class _Progress:
    own: int = 0
    of_all: int = 0
    is_expected: bool = False


_progress = _Progress()


def note_progress(*_: object) -> None:
    _progress.own += 1


@contextmanager
def progress_expected() -> Iterator[None]:
    """Expect progress in here. Elsewhere rank 0 only has to be alive, as downloads and evaluation have no limit."""
    _progress.is_expected = True
    try:
        yield
    finally:
        _progress.is_expected = False


@contextmanager
def watchdog(seconds: float | None, rank: int, log_dir: Path) -> Iterator[None]:
    finished = threading.Event()
    if seconds:
        threading.Thread(target=_share_progress, args=(seconds, rank, finished), daemon=True).start()
        threading.Thread(target=_watch, args=(seconds, rank, log_dir, finished), daemon=True).start()
    try:
        with watching(note_progress):
            yield
    finally:
        finished.set()


def _share_progress(seconds: float, rank: int, finished: threading.Event) -> None:
    """Exchange progress with the other ranks. This has a thread of its own, because the store may be what hangs."""
    from torch.distributed import TCPStore

    with suppress(RuntimeError):  # the store's process has ended, and so the job is ending
        store, shared = TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), 0
        while not finished.wait(seconds / _CHECKS / 2):
            if rank == 0 and not _progress.is_expected:
                note_progress()
            own = _progress.own
            _progress.of_all, shared = store.add("diagevo-progress", own - shared), own


def _watch(seconds: float, rank: int, log_dir: Path, finished: threading.Event) -> None:
    seen, idle_checks = None, 0
    while not finished.wait(seconds / _CHECKS):
        now = _progress.own, _progress.of_all
        idle_checks = idle_checks + 1 if now == seen else 0
        seen = now
        if idle_checks == _CHECKS - 2:  # early, because the launcher ends all ranks as soon as the first has gone
            _write_stacks(log_dir / f"stalled-{rank}.log")
        if idle_checks == _CHECKS:
            print(
                f"diagevo: error: Process {rank} stops because no process has made progress for {seconds:g} seconds "
                f"(runtime.stall_seconds). {log_dir}/stalled-*.log show where each was, and one without a file was "
                "frozen. The same command resumes. This one was at:",
                file=sys.stderr,
                flush=True,
            )
            faulthandler.dump_traceback(sys.stderr)
            os._exit(1)


def _write_stacks(path: Path) -> None:
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        with path.open("w") as log:
            faulthandler.dump_traceback(log)
