"""Ends the process soon after Ctrl-C or SIGTERM, or when its launcher has gone, and leaves no child behind.

Python runs a signal's handler only between bytecodes, which may be minutes away in a backward pass or a wait for
another rank. So a thread keeps watch too. Ending at any moment is safe, because a run survives SIGKILL.
"""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from diagevo.base.console import is_first_process

_GRACE_SECONDS = 3  # for the main thread to unwind
_POLL_SECONDS = 0.25
_STOPPING = (signal.SIGINT, signal.SIGTERM)


class Stopper:
    def __init__(self, advice: str) -> None:
        self.advice = advice
        self._signal: signal.Signals | None = None
        self._ending = threading.Lock()

    def install(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._reader.settimeout(_POLL_SECONDS)
        signal.set_wakeup_fd(self._writer.fileno())
        for number in _STOPPING:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._interrupt)
        threading.Thread(target=self._watch, args=(_launcher(),), daemon=True).start()

    def _interrupt(self, number: int, frame: object) -> None:
        self._signal = signal.Signals(number)
        for each in _STOPPING:  # a launcher passes on the signal that the terminal has already sent to us
            signal.signal(each, lambda *_: None)
        raise KeyboardInterrupt

    def _watch(self, launcher: int | None) -> None:
        # A launcher that is killed leaves its processes running, and they would hold the run's lock for days.
        while launcher in (None, os.getppid()):
            with suppress(TimeoutError):
                if (number := self._reader.recv(1)[0]) in _STOPPING:
                    self._signal = signal.Signals(number)
                    time.sleep(_GRACE_SECONDS)
                    self.end_if_stopped()
        self._end("interrupted, because its launcher has ended", signal.SIGTERM)

    def end_if_stopped(self) -> None:
        if self._signal:
            self._end(f"interrupted by {self._signal.name}", self._signal)

    def _end(self, cause: str, number: int) -> NoReturn:
        """End without Python's own shutdown, which would wait for calls to an endpoint and for other ranks."""
        self._ending.acquire()
        try:
            import psutil

            with suppress(OSError):  # no one may be reading any more
                sys.stdout.flush()
                if is_first_process():
                    print(f"\ndiagevo: {cause}. {self.advice}", file=sys.stderr, flush=True)
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        finally:
            os._exit(128 + number)


def _launcher() -> int | None:
    """Return the parent's id, if the parent is torchrun or `accelerate launch`."""
    if not any(name.startswith(("TORCHELASTIC_", "ACCELERATE_")) for name in os.environ):
        return None
    import psutil

    with suppress(psutil.Error):
        words = " ".join((parent := psutil.Process(os.getppid())).cmdline()[:4])
        is_python = "python" in Path(parent.exe()).name.lower()
        if is_python and any(name in words for name in ("accelerate", "torchrun", "torch.distributed")):
            return int(parent.pid)
    return None
