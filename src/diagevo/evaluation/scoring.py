"""Scores one checkpoint: samples what is not stored yet, asks the judge, and writes the scores."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from diagevo.base.console import say
from diagevo.base.errors import InputError
from diagevo.evaluation.benchmarks import PROTOCOL_VERSION, Protocol
from diagevo.evaluation.checkpoints import Checkpoint
from diagevo.evaluation.contamination import overlaps
from diagevo.evaluation.details import read_details, write_details
from diagevo.evaluation.scores import Scores, TaskScores, add_scores, read_scores, summarise
from diagevo.evaluation.tasks import EvaluationTask
from diagevo.models.processes.child import run_child
from diagevo.recipe.plugins import code_hash, copies_in_use
from diagevo.recipe.schema import Recipe
from diagevo.store.user_files.questions import Question


@dataclass(frozen=True)
class Assignment:
    name: str
    questions: list[Question]
    protocol: Protocol
    details: Path


@dataclass(frozen=True)
class Job:
    """What the child process in `worker` has to sample."""

    checkpoint: Checkpoint
    recipe: Recipe
    label: str
    assignments: list[Assignment]
    engines: int | None  # the number of vLLM servers; None is one for each GPU
    log_dir: Path
    plugins: dict[str, Path] = field(default_factory=copies_in_use)


JOB_FORMAT = TypeAdapter(Job)


def run_job(job: Job) -> None:
    run_child("diagevo.evaluation.worker", JOB_FORMAT.dump_json(job), f"samples the responses of {job.label}")


def score_checkpoint(
    checkpoint: Checkpoint,
    label: str,
    tasks: Sequence[EvaluationTask],
    recipe: Recipe,
    folder: Path,
    engines: int | None = None,
    trained_on: Sequence[str] = (),
) -> Scores:
    """Score the tasks. Of the recipe, only `evaluation`, `runtime`, `seed` and the solver's prompts count."""
    try:
        (folder / "details").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be used as the output directory: {error.strerror}.") from None
    read_scores(folder)  # a file that is not ours is refused before the work, not after it
    scores: dict[str, TaskScores] = {}
    for prompts in dict.fromkeys(_prompts_for(task, recipe) for task in tasks):
        asking = recipe.with_evaluation(prompts=prompts)
        group = [task for task in tasks if _prompts_for(task, recipe) == prompts]
        paths = {task.name: folder / _details_name(checkpoint, task, asking) for task in group}
        missing = [
            Assignment(task.name, task.questions, task.protocol, paths[task.name].resolve())
            for task in group
            if not paths[task.name].exists()
        ]
        if len(missing) < len(group):
            say(
                f"{label}: {len(group) - len(missing)} of {len(group)} tasks have stored responses from this checkpoint"
            )
        if missing:
            run_job(Job(checkpoint, asking, label, missing, engines, folder.resolve()))
        scores |= {task.name: _task_scores(task, paths[task.name], asking, label, trained_on) for task in group}
    return add_scores(folder, label, checkpoint.fingerprint, {task.name: scores[task.name] for task in tasks})


def _prompts_for(task: EvaluationTask, recipe: Recipe) -> str:
    if recipe.evaluation.prompts != "auto":
        return recipe.evaluation.prompts
    return "protocol" if task.benchmark else "solver"


def is_marked_as_in_training(questions: Sequence[Question], recipe: Recipe) -> bool:
    """The protocol's prompts ask for a box and are graded as mathematics, unless the rows were read for a checker."""
    return recipe.evaluation.prompts == "solver" or questions[0].info is not None


def _protocol(task: EvaluationTask, recipe: Recipe) -> dict[str, Any]:
    settings = recipe.evaluation
    sampled = {"seed": recipe.seed} if task.protocol.temperature else {}
    engine = {"backend": settings.backend, "precision": recipe.runtime.precision}
    # Default values are left out, so that responses that are already stored keep their names.
    layout = recipe.model.model_dump(include={"prompt_format", "chat_template_kwargs"}, exclude_defaults=True)
    asking = {"prompts": settings.prompts, **(layout if settings.prompts == "protocol" else {})}
    return {"version": PROTOCOL_VERSION, **asdict(task.protocol), **sampled, **asking, **engine}


def _details_name(checkpoint: Checkpoint, task: EvaluationTask, recipe: Recipe) -> str:
    """Name the file after all that decides the responses, so that nothing stale is reused or overwritten."""
    asking = {"subject": True, "solver": {"prompts", "stop"}, "model": {"prompt_format", "chat_template_kwargs"}}
    decisive: list[Any] = [
        checkpoint.fingerprint,
        _protocol(task, recipe),
        recipe.model_dump(include=asking) if recipe.evaluation.prompts == "solver" else None,  # type: ignore[arg-type]
        min(recipe.evaluation.max_questions or len(task.questions), len(task.questions)),
        [question.stored() for question in task.questions],
    ]
    if is_marked_as_in_training(task.questions, recipe):
        decisive += recipe.answers.model_dump(exclude_defaults=True).items()
        decisive += [recipe.task, recipe.task_options, code_hash(recipe.task)] if recipe.task else []
        decisive += [(name, code_hash(name)) for name in recipe.solver.tools]
        decisive += recipe.solver.tool_use.model_dump(exclude_defaults=True).items()
    return f"details/{task.name}-{hashlib.sha256(json.dumps(decisive).encode()).hexdigest()[:12]}.parquet"


def _task_scores(task: EvaluationTask, path: Path, recipe: Recipe, label: str, trained_on: Sequence[str]) -> TaskScores:
    try:
        details = read_details(path)
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}. Delete it to sample its responses again.") from None
    if judge := recipe.evaluation.judge:
        from diagevo.evaluation.judge import rejudge  # the client is slow to import

        details = rejudge(details, judge, f"{label} {task.name}")
        write_details(path, details)
    scores = summarise(details, f"details/{path.name}", len(task.questions), _protocol(task, recipe))
    repeats = overlaps(trained_on, [detail.question for detail in details], 0.5) if trained_on else ()
    scores.trained_on = len({each.benchmark_position for each in repeats if each.same_numbers})
    return scores
