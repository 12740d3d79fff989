"""Starts `worker`, after tying this process to its parent: the worker's imports take many seconds."""

import os
import signal
import sys
import threading
from pathlib import Path


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from diagevo.evaluation.worker import main

    sys.exit(main(Path(sys.argv[1])))
