"""Runs comparisons in child processes, under limits on their size, CPU time and memory.

A power tower keeps SymPy inside one C call, where no signal handler or thread can interrupt it, so its process has to
end. One server process loads the libraries and forks a worker for each thread that is comparing. No thread waits for
another, and a worker that has ended is replaced at once.
"""

import atexit
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from diagevo.base.console import warn
from diagevo.base.errors import DiagevoError

# Only the time that a comparison computes is counted, so that a busy or suspended machine gives the same verdicts.
_CPU_SECONDS = 10.0
_CAN_FORK = hasattr(os, "fork")


class Abandoned(Exception):
    """A comparison passed a limit, and has no verdict."""


@dataclass
class _Worker:
    requests: IO[str]
    replies: IO[str]

    def close(self) -> None:
        """The worker ends when its requests do."""
        self.replies.close()
        self.requests.close()


def _launch(entry: str, **streams: Any) -> "subprocess.Popen[str]":
    # With this process's import path, and without the working directory, where a file could shadow a library.
    code = f"import sys; sys.path[:] = sys.argv[1:]; from diagevo.tasks.grading import worker; worker.{entry}()"
    return subprocess.Popen([sys.executable, "-P", "-c", code, *filter(None, sys.path)], text=True, **streams)


class _Pool:
    def __init__(self) -> None:
        self.abandoned = 0
        self.forget()

    def forget(self) -> None:
        """Drop all workers. A forked child must not talk to those of its parent."""
        self.lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._server: tuple[subprocess.Popen[str], socket.socket] | None = None

    def stop(self) -> None:
        while self._idle:
            self._idle.pop().close()
        if self._server:
            (process, control), self._server = self._server, None
            control.close()
            process.kill()
            process.wait()

    def take(self) -> _Worker:
        with self.lock:
            if self._idle:
                return self._idle.pop()
            worker = self._fork() if _CAN_FORK else self._spawn()
        if worker.replies.readline() != "ready\n":
            raise DiagevoError("The answer checker did not start. Check that math-verify is installed.")
        return worker

    def give_back(self, worker: _Worker) -> None:
        with self.lock:
            self._idle.append(worker)

    def _spawn(self) -> _Worker:
        process = _launch("serve_alone", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout
        return _Worker(process.stdin, process.stdout)

    def _fork(self) -> _Worker:
        if self._server is None or self._server[0].poll() is not None:
            self.stop()
            control, theirs = socket.socketpair()
            with theirs:
                self._server = _launch("serve_forks", stdin=theirs, stdout=subprocess.DEVNULL), control
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(None)  # a program may have set a default one
            theirs.settimeout(None)
            socket.send_fds(self._server[1], [b"+"], [theirs.fileno()])
            return _Worker(ours.makefile("w"), ours.makefile("r"))


_pool = _Pool()
atexit.register(_pool.stop)
if _CAN_FORK:
    os.register_at_fork(after_in_child=_pool.forget)


def compare(a: str, b: str) -> bool:
    """Return whether two respelled answers are equal, or raise `Abandoned`."""
    worker = _pool.take()
    try:
        print(json.dumps([a, b, _CPU_SECONDS]), file=worker.requests, flush=True)
    except ConnectionError:  # something killed it while it was idle
        return compare(a, b)
    # After Ctrl-C here, the worker is not given back, so its late reply answers no other question.
    if not (reply := worker.replies.readline()):
        worker.close()
        raise Abandoned
    _pool.give_back(worker)
    return reply == "true\n"


def count_abandoned() -> None:
    with _pool.lock:
        _pool.abandoned += 1


def abandoned_comparisons() -> int:
    return _pool.abandoned


def describe_abandoned(count: int) -> str:
    return f"{count:,} comparisons of answers were abandoned as too large or too slow, and counted as unequal."


@contextmanager
def reporting_abandoned() -> Iterator[None]:
    """Warn at the end if any comparison was abandoned meanwhile."""
    before = abandoned_comparisons()
    try:
        yield
    finally:
        if count := abandoned_comparisons() - before:
            warn(describe_abandoned(count))
