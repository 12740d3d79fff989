"""Starts child processes that never outlive this one. A child frees all its memory when it ends."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from diagevo.base.allocation import allocate_cheaply
from diagevo.base.console import survive_closed_output
from diagevo.base.errors import DiagevoError, InputError

_JOB, _REPLY, _FAULT = "job.json", "reply.txt", "fault.txt"
# The child is one process, whatever launched its parent.
_LAUNCHER_VARIABLE = re.compile(r"((LOCAL|GROUP|ROLE)_)?(WORLD_SIZE|RANK)|(MASTER|TORCHELASTIC|ACCELERATE|FSDP)_.*")
# The guard waits for the end of the pipe, beside the command. It is detached, so that killing all children spares it.
_GUARD = 'exec 3<&0; ( (cat <&3; rm -rf -- "$0"; kill -9 0) >/dev/null 2>&1 & ); exec "$@" </dev/null 3<&-'


def child_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _LAUNCHER_VARIABLE.fullmatch(name)}


def start_guarded(command: Sequence[str], folder: str, **options: Any) -> "subprocess.Popen[Any]":
    """Start a command, which may be empty, in a process group of its own.

    When its `stdin` is closed, so also when this process is killed, `folder` is deleted and the whole group is killed.
    """
    guarded = command if sys.platform == "win32" else ["/bin/sh", "-c", _GUARD, folder, *command]
    return subprocess.Popen(guarded, stdin=subprocess.PIPE, start_new_session=True, **options)


def run_child(module: str, job: bytes, purpose: str) -> str:
    """Return the text that `main(job)` of `module` returns, or raise its error. `purpose` ends "The process that"."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        Path(scratch, _JOB).write_bytes(job)
        command = [sys.executable, "-P", "-m", __name__, module, scratch]
        # Its libraries' chatter must stay out of the results on standard output.
        with start_guarded(command, scratch, stdout=2, env=child_environment()) as child:
            status = child.wait()
            if status == 0:
                return Path(scratch, _REPLY).read_text(encoding="utf-8")
            if Path(scratch, _FAULT).exists():
                raise (InputError if status == 2 else DiagevoError)(Path(scratch, _FAULT).read_text(encoding="utf-8"))
    cause = f"was killed by signal {-status}, perhaps for lack of memory" if status < 0 else "failed; see above"
    raise DiagevoError(f"The process that {purpose} {cause}.")


def _serve(module: str, scratch: Path) -> int:
    survive_closed_output()
    allocate_cheaply()
    try:
        reply = import_module(module).main((scratch / _JOB).read_bytes())
    except DiagevoError as error:
        (scratch / _FAULT).write_text(str(error), encoding="utf-8")
        return 2 if isinstance(error, InputError) else 1
    (scratch / _REPLY).write_text(reply or "", encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(_serve(sys.argv[1], Path(sys.argv[2])))
