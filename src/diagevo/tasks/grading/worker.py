"""Runs in the children of `sandbox`. A worker reads JSON lines of two answers and a time limit, and writes verdicts."""

import contextlib
import faulthandler
import json
import os
import signal
import socket
import sys
import warnings
from typing import IO, NoReturn

from diagevo.tasks.grading.comparison import equivalent

_MEMORY_LIMIT_BYTES = 1 << 30


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    warnings.simplefilter("ignore")  # SymPy's, about what a model wrote
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT_BYTES, _MEMORY_LIMIT_BYTES))
    equivalent(r"\frac{x}{2}", r"\sqrt{2}")  # the first parse is slow, and must not count against a time limit


def _end_after(seconds: float) -> None:
    """End the process once it has computed for this long, even while the interpreter is stuck. 0 cancels that."""
    if sys.platform != "win32":
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
    elif seconds:  # Windows has no timer of CPU time
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def _serve(requests: IO[str], replies: IO[str]) -> NoReturn:
    """A failure of any kind ends the process without a reply, and the parent counts it."""
    try:
        print("ready", file=replies, flush=True)
        for line in requests:
            a, b, seconds = json.loads(line)
            _end_after(seconds)
            print(json.dumps(equivalent(a, b)), file=replies, flush=True)
            _end_after(0)
    finally:
        os._exit(0)


def serve_alone() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    _prepare()
    _serve(sys.stdin, replies)


def serve_forks() -> None:
    """Fork a worker for each socket that arrives on standard input, until that is closed."""
    _prepare()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    control = socket.socket(fileno=0)
    control.setblocking(True)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as channel:
            if os.fork() == 0:
                _serve(channel.makefile("r"), channel.makefile("w"))
