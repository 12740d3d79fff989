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

from diagevo.method.grading.comparison import equivalent

_MEMORY_LIMIT_BYTES = 1 << 30


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    warnings.simplefilter("ignore")  # SymPy's, about what a model wrote
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT_BYTES, _MEMORY_LIMIT_BYTES))
    equivalent(r"\frac{x}{2}", r"\sqrt{2}")  # the first parse is slow, and must not count against a time limit


def _serve(requests: IO[str], replies: IO[str]) -> NoReturn:
    """A failure of any kind ends the process without a reply, and the parent counts it."""
    try:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        print("ready", file=replies, flush=True)
        for line in requests:
            a, b, seconds = json.loads(line)
            # This watchdog is a C thread, so it ends the process even while the interpreter is stuck.
            faulthandler.dump_traceback_later(seconds, file=nowhere, exit=True)
            verdict = equivalent(a, b)
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(verdict), file=replies, flush=True)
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
