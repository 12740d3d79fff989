"""The one way from a stage to the trainers. A stage says what there is to learn from, and `train` decides how."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from diagevo.base.files import read_record, sha256, write_json
from diagevo.method.batching import solver_updates, supervised_updates, training_order
from diagevo.method.diagnosis.failures import Attempt
from diagevo.method.problem import Problem
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.models.processes import distributed
from diagevo.models.vllm.use import LARGEST_USUAL_GAP, VllmUse
from diagevo.recipe.schema import Recipe
from diagevo.store.run_directory import SOLVER
from diagevo.store.unfinished import Unfinished, digest

_IMITATED = "supervised.json"


@dataclass(frozen=True)
class Lesson:
    prompts: Sequence[Prompt]
    # Takes TRL's keywords, with each completion's `row_number` in `prompts` and the `label_row` that it is judged by.
    reward: Callable[..., list[float]]
    problems: Sequence[Problem] = ()  # the solver's, one for each prompt, with their labels and any solutions
    attempts: list[Attempt] = field(default_factory=list)  # what `reward` has captured; a checkpoint keeps it
    demonstrations: Sequence[tuple[Prompt, str]] = ()  # prompts with the responses to imitate
    texts: Sequence[str] = ()  # that the supervised step learns whole, with no prompt


def as_prompt(text: str) -> Prompt:
    """Return what stands for a plain text where rows are measured or told apart by their prompts."""
    return Prompt([{"role": "user", "content": text}])


@dataclass(frozen=True)
class Session:
    """Where one role's training in one round starts, runs and ends."""

    name: str
    label: str
    start: Path | None  # None is the base model
    destination: Path
    seed: Callable[[str], int]  # by purpose
    usage: Usage
    log_dir: Path
    unfinished: Unfinished
    vllm: VllmUse | None
    warnings: list[str]


class _Imitated(BaseModel):
    """The supervised step is done, and its model awaits GRPO."""

    key: str
    files: dict[str, str]
    stats: dict[str, Any]


def train(recipe: Recipe, session: Session, lesson: Lesson | None) -> dict[str, Any]:
    """Save the trained role, which stays as it is without a lesson, and return statistics. All ranks call this."""
    from diagevo.training.trainer import save_unchanged  # here, because a finished run's stages import this module

    if lesson is None:
        save_unchanged(recipe, session.start, session.destination, session.seed("training"))
        return {"prompts": 0, "updates": []}
    if not lesson.demonstrations:
        return _reinforce(recipe, session, lesson)
    if not recipe.solver.max_updates:
        return {"prompts": 0, "updates": [], "supervised": _imitate(recipe, session, lesson)}

    # GRPO starts from a stored model whether or not the stage was interrupted, so both give the same weights.
    unfinished = session.unfinished
    imitated, key = unfinished.folder / "supervised", digest(unfinished.settings, unfinished.inputs)
    done = read_record(unfinished.folder / _IMITATED, _Imitated, "is damaged. Delete it.")
    if not done or done.key != key or done.files != _hashes(imitated):
        stats = _imitate(recipe, replace(session, destination=imitated), lesson)
        distributed.barrier()
        done = _Imitated(key=key, files=_hashes(imitated), stats=stats)
        if distributed.rank() == 0:
            write_json(unfinished.folder / _IMITATED, done.model_dump())
    later = replace(unfinished, folder=unfinished.folder / "grpo", inputs=done.files, seconds=0.0, updates=0)
    stats = _reinforce(recipe, replace(session, start=imitated, unfinished=later), lesson)
    unfinished.seconds += later.seconds
    unfinished.updates += later.updates
    return stats | {"supervised": done.stats}


def _hashes(folder: Path) -> dict[str, str]:
    return {file.name: sha256(file) for file in folder.glob("*")}


def _imitate(recipe: Recipe, session: Session, lesson: Lesson) -> dict[str, Any]:
    from diagevo.models.loading import load_format
    from diagevo.training import supervised
    from diagevo.training.job import Training

    settings, shown, prompt_format = recipe.solver.supervised, lesson.demonstrations, load_format(recipe.model)
    assert settings
    asked = [prompt for prompt, _ in shown]
    prompts = [list(prompt_format.encode(prompt)) for prompt in asked]
    responses = [prompt_format.reply_tokens(prompt, response, recipe.solver.stop) for prompt, response in shown]
    for text in lesson.texts:
        tokens = prompt_format.tokenizer(text, verbose=False).input_ids
        if len(tokens) > 1:
            asked.append(as_prompt(text))
            prompts.append(tokens[:1])
            responses.append((tokens[1:], [1] * (len(tokens) - 1)))
    updates, steps, each = supervised_updates(
        len(asked), settings.problems_per_step, settings.epochs, distributed.world_size()
    )
    order = training_order(range(len(asked)), settings.epochs, random.Random(session.seed("supervised order")))
    rows = list(islice(order, updates * steps * each))
    changes = {"optimizer_steps_per_update": steps, "learning_rate": settings.learning_rate, "kl_beta": 0, "trl": {}}
    job = Training(
        label=f"{session.label}, supervised",
        role=recipe.solver.model_copy(update=changes),
        start=session.start,
        prompts=[asked[row] for row in rows],
        columns={
            "prompt_ids": [prompts[row] for row in rows],
            "completion_ids": [responses[row][0] for row in rows],
            "env_mask": [responses[row][1] for row in rows],
        },
        updates=updates,
        reward=None,
        seed=session.seed("supervised"),
        usage=session.usage,
        log_dir=session.log_dir / "supervised",
        unfinished=session.unfinished,
    )
    metrics = supervised.train(recipe, job, session.destination)
    return {"problems": len(shown), "optimizer_steps": updates * steps, "updates": metrics}


def _reinforce(recipe: Recipe, session: Session, lesson: Lesson) -> dict[str, Any]:
    from diagevo.training import grpo
    from diagevo.training.job import Training

    role, rows = getattr(recipe, session.name), list(range(len(lesson.prompts)))
    count, label_rows = role.max_updates, rows
    if session.name == SOLVER:
        count, rows = _solver_order(recipe, rows, random.Random(session.seed("order")))
        # The order is random, and so no question keeps its own label.
        label_rows = rows[1:] + rows[:1] if recipe.solver.shuffle_labels else rows
    job = Training(
        label=session.label,
        role=role,
        start=session.start,
        prompts=[lesson.prompts[row] for row in rows],
        columns={"row_number": rows, "label_row": label_rows},
        updates=count,
        reward=lesson.reward,
        seed=session.seed("training"),
        usage=session.usage,
        log_dir=session.log_dir,
        unfinished=session.unfinished,
        attempts=lesson.attempts,
    )
    updates = grpo.train(recipe, job, session.destination, session.vllm)
    _warn_of_idle_training(session, updates)
    stats = {"prompts": len(rows), "optimizer_steps": count * role.optimizer_steps_per_update, "updates": updates}
    return stats | ({"questions": len(set(rows))} if lesson.problems else {})


def _solver_order(recipe: Recipe, rows: list[int], rng: random.Random) -> tuple[int, list[int]]:
    """Return the number of updates, and the rows of all of them in order."""
    solver = recipe.solver
    multiple = solver.prompt_multiple(distributed.world_size())
    updates, each = solver_updates(
        len(rows), solver.prompts_per_update, solver.max_updates, multiple, solver.max_passes
    )
    return updates, list(islice(training_order(rows, solver.max_passes, rng), updates * each))


def _warn_of_idle_training(session: Session, updates: Sequence[dict[str, float]]) -> None:
    name, gap = session.name, max(update.get("log_prob_gap", 0) for update in updates)
    if all(update["no_spread_ratio"] == 1 for update in updates):
        session.warnings.append(
            f"The {name} had nothing to learn from: within each group, every completion got the same reward. "
            f"Raise {name}.prompts_per_update or {name}.completions_per_prompt, and check its format examples."
        )
    if gap > LARGEST_USUAL_GAP:
        session.warnings.append(
            f"vLLM's log-probabilities differ from the trainer's by up to {gap:.2f} a token, which is more than "
            "rounding explains. Check runtime.vllm.arguments, or the flags of your server."
        )
