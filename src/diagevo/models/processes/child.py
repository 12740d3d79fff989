"""Calls a function in a process of its own, which frees all its memory when it ends and cannot take a run down."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from importlib import import_module
from pathlib import Path

from diagevo.base.console import survive_closed_output
from diagevo.base.errors import DiagevoError, InputError

_JOB, _FAULT = "job.json", "fault.txt"
# The child is one process, whatever launched its parent.
_LAUNCHER_VARIABLE = re.compile(r"((LOCAL|GROUP|ROLE)_)?(WORLD_SIZE|RANK)|(MASTER|TORCHELASTIC|ACCELERATE|FSDP)_.*")


def child_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _LAUNCHER_VARIABLE.fullmatch(name)}


def run_child(module: str, job: bytes, purpose: str) -> None:
    """Call `main(job)` of `module`, and raise its DiagevoError here. `purpose` ends "The process that ..."."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, _JOB).write_bytes(job)
        command = [sys.executable, "-P", "-m", __name__, module, scratch]
        # It ends when its standard input closes, so also when this process is killed. Its libraries' chatter must
        # stay out of the results on standard output.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=child_environment()) as child:
            status = child.wait()
        if Path(scratch, _FAULT).exists():
            raise (InputError if status == 2 else DiagevoError)(Path(scratch, _FAULT).read_text(encoding="utf-8"))
    if status:
        cause = f"was killed by signal {-status}, perhaps for lack of memory" if status < 0 else "failed; see above"
        raise DiagevoError(f"The process that {purpose} {cause}.")


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _serve(module: str, scratch: Path) -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    survive_closed_output()
    threading.Thread(target=_end_with_parent, daemon=True).start()  # before the imports, which take many seconds
    try:
        import_module(module).main((scratch / _JOB).read_bytes())
    except DiagevoError as error:
        (scratch / _FAULT).write_text(str(error), encoding="utf-8")
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(_serve(sys.argv[1], Path(sys.argv[2])))
