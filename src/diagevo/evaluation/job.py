"""What the process that samples a checkpoint's responses is told, and how it is started."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from diagevo.evaluation.benchmarks import Protocol
from diagevo.evaluation.checkpoints import Checkpoint
from diagevo.evaluation.questions import Question
from diagevo.models.processes.child import run_child
from diagevo.recipe.schema import Recipe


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
    engines: int | None  # of vLLM; None is one for each GPU
    log_dir: Path


JOB_FORMAT = TypeAdapter(Job)


def run_job(job: Job) -> None:
    run_child("diagevo.evaluation.worker", JOB_FORMAT.dump_json(job), f"samples the responses of {job.label}")
