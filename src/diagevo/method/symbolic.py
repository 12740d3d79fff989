"""Symbolic comparison in a child process.

A power tower keeps SymPy inside one C call, where no signal or thread can interrupt it. A process can be killed.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
import time
from functools import lru_cache
from pathlib import Path

from diagevo.errors import DiagevoError

_TIME_LIMIT_SECONDS = 2.0


class _Checker:
    def __init__(self) -> None:
        self.gave_up = 0
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def _start(self) -> subprocess.Popen[str]:
        # -P keeps this package's modules from shadowing the worker's imports.
        command = [sys.executable, "-P", str(Path(__file__).with_name("symbolic_worker.py"))]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert process.stdout
        if process.stdout.readline() != "ready\n":
            raise DiagevoError("The answer checker did not start. Check that math-verify is installed.")
        return process

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def equal(self, a: str, b: str) -> bool:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                self._process = self._start()
            process = self._process
            assert process.stdin and process.stdout
            started = time.monotonic()
            timer = threading.Timer(_TIME_LIMIT_SECONDS, process.kill)
            timer.start()
            reply = ""
            try:
                print(json.dumps([a, b]), file=process.stdin, flush=True)
                reply = process.stdout.readline()
            finally:
                timer.cancel()
                # After Ctrl-C, a late reply must not answer the next question; and the timer may just have fired.
                if not reply or time.monotonic() - started >= _TIME_LIMIT_SECONDS:
                    self.stop()
            self.gave_up += not reply
            return reply == "true\n"


_checker = _Checker()
atexit.register(_checker.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_checker.forget)


@lru_cache(maxsize=65536)
def symbolically_equal(a: str, b: str) -> bool:
    """False, too, when the comparison runs out of time; `abandoned_comparisons` counts those."""
    return _checker.equal(a, b)


def abandoned_comparisons() -> int:
    return _checker.gave_up
