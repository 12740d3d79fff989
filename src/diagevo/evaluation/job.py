"""What the process that samples a checkpoint's responses is told, and how it is started."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from diagevo.errors import DiagevoError, InputError
from diagevo.evaluation.benchmarks import Protocol
from diagevo.evaluation.checkpoints import Checkpoint
from diagevo.evaluation.questions import Question
from diagevo.recipe import Recipe

JOB, FAULT = "job.json", "fault.txt"
# The child is one process, whatever launched its parent.
_LAUNCHER_VARIABLES = ("WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True)
class Assignment:
    name: str
    questions: list[Question]
    protocol: Protocol
    details: Path


@dataclass(frozen=True)
class Job:
    checkpoint: Checkpoint
    recipe: Recipe  # for its evaluation, runtime, seed and solver prompts
    label: str
    assignments: list[Assignment]


JOB_FORMAT = TypeAdapter(Job)


def run_job(job: Job) -> None:
    """In a process of its own, which frees all GPU memory when it ends and cannot take a run down with it."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, JOB).write_bytes(JOB_FORMAT.dump_json(job))
        command = [sys.executable, "-P", "-m", "diagevo.evaluation", scratch]
        environment = {name: value for name, value in os.environ.items() if name not in _LAUNCHER_VARIABLES}
        # It ends when its standard input closes, so also when this process is killed. Its libraries' chatter must
        # stay out of the results on standard output.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=environment) as child:
            status = child.wait()
        if Path(scratch, FAULT).exists():
            raise (InputError if status == 2 else DiagevoError)(Path(scratch, FAULT).read_text(encoding="utf-8"))
    if status:
        cause = f"was killed by signal {-status}, perhaps for lack of memory" if status < 0 else "failed; see above"
        raise DiagevoError(f"The process that samples the responses of {job.label} {cause}.")
