"""What a round takes at most, worked out from the recipe, and whether the disk has room for it."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from diagevo.base.console import size
from diagevo.base.errors import DiagevoError
from diagevo.method.batching import solver_updates
from diagevo.models.sizes import shape_of
from diagevo.recipe.schema import Recipe
from diagevo.store.run_directory import CHALLENGER, SOLVER, RunDirectory
from diagevo.store.schedule import Step

_BYTES_PER_WEIGHT = 4  # checkpoints are fp32
_BYTES_PER_TOKEN = 4  # of text, before compression


@dataclass(frozen=True)
class Work:
    stage: str
    prompts: int
    completions_per_prompt: int
    tokens_per_completion: int
    updates: int = 0
    stores_text: bool = True
    stores_model: bool = False
    part: str | None = None  # of its stage, where it is not the main work

    @property
    def completions(self) -> int:
        return self.prompts * self.completions_per_prompt

    @property
    def tokens(self) -> int:
        return self.completions * self.tokens_per_completion

    def disk(self, bytes_per_model: float) -> float:
        return self.stores_text * self.tokens * _BYTES_PER_TOKEN + self.stores_model * bytes_per_model


def round_plan(recipe: Recipe) -> list[Work]:
    challenger, solver, pool = recipe.challenger, recipe.solver, recipe.curriculum
    votes, top_up = recipe.voting.responses_per_question, pool.budget - pool.candidates
    asking, solving = challenger.max_completion_tokens, solver.max_completion_tokens
    diagnosing = recipe.diagnostician.max_completion_tokens
    asked = challenger.max_updates * challenger.prompts_per_update
    updates, prompts_per_update = solver_updates(
        pool.budget, solver.prompts_per_update, solver.max_updates, solver.prompt_multiple(1), solver.max_passes
    )
    trained_on = updates * prompts_per_update
    attempts = trained_on * solver.completions_per_prompt
    failures = min(attempts, recipe.diagnosis.max_failures or attempts) * recipe.memory.enabled
    group = challenger.completions_per_prompt
    if recipe.start.curriculum:  # its size is unknown until it is read
        trained_on = solver.max_updates * solver.prompts_per_update
        return [
            Work("train_solver", trained_on, solver.completions_per_prompt, solving, solver.max_updates, True, True)
        ]
    return [
        Work("train_challenger", asked, group, asking, challenger.max_updates, stores_text=False, stores_model=True),
        Work("train_challenger", asked * group, votes, solving, stores_text=False, part="solver's votes"),
        Work("generate", pool.candidates, 1, asking),
        Work("vote", pool.candidates, votes, solving),
        Work("vote", top_up, 1, asking, part="top-up questions"),
        Work("vote", top_up, votes, solving, part="top-up votes"),
        *_checks(recipe),
        Work("train_solver", trained_on, solver.completions_per_prompt, solving, updates, stores_model=True),
        Work("diagnose", failures, 1, diagnosing),
        Work("diagnose", 2 * failures, 1, diagnosing, stores_text=False, part="deduplicate, place"),
    ]


def _checks(recipe: Recipe) -> list[Work]:
    checks = recipe.verification
    if not checks or not (count := bool(checks.question_check) + bool(checks.label_check)):
        return []
    prompts = recipe.curriculum.budget * count
    return [
        Work(
            "vote", prompts, checks.responses_per_check, checks.max_completion_tokens, stores_text=False, part="checks"
        )
    ]


def model_bytes(recipe: Recipe) -> float:
    """Of a stored challenger or solver. 0 while the model's size is unknown."""
    if not (shape := shape_of(recipe.model)):
        return 0
    return _BYTES_PER_WEIGHT * (shape.adapter_parameters(recipe.lora.rank) if recipe.lora else shape.parameters)


def release_bytes(recipe: Recipe) -> float:
    """Of one round's release."""
    shape, weights, works = shape_of(recipe.model), recipe.publish.weights_with(recipe.lora), round_plan(recipe)
    whole = shape.parameters * {"fp32": 4, "bf16": 2, "adapter": 0}[weights] if shape else 0
    return sum(work.stores_model for work in works) * (whole + bool(recipe.lora) * model_bytes(recipe))


def passing_bytes(recipe: Recipe, works: Sequence[Work], bytes_per_model: float) -> float:
    """What a training stage holds only while it runs."""
    every, updates = recipe.runtime.updates_per_checkpoint, max((work.updates for work in works), default=0)
    # A checkpoint is the weights and Adam's two moments, and it stays until the next is whole.
    checkpoints = min(2, max(updates - 1, 0) // every) if every else 0
    exported = updates > 1  # for vLLM, or for a sharded model's rollouts
    return (3 * checkpoints + exported) * bytes_per_model


def disk_bytes(recipe: Recipe, works: Sequence[Work], stored_models: int = 0) -> float:
    """The most that these works add to a run directory which already has that many models."""
    each_model, models = model_bytes(recipe), sum(work.stores_model for work in works)
    if keep := recipe.runtime.keep_checkpoints:
        models = min(models, max(2 * (keep + 1 + bool(recipe.stopping)) - stored_models, 1))
    return sum(work.disk(0) for work in works) + models * each_model + passing_bytes(recipe, works, each_model)


def check_disk(recipe: Recipe, run: RunDirectory, steps: Sequence[Step]) -> None:
    """`steps` are those that are left to run."""
    plan = round_plan(recipe)
    stored = sum(run.path(number, name).is_dir() for number in run.rounds() for name in (CHALLENGER, SOLVER))
    needed = disk_bytes(recipe, [work for _, stage in steps for work in plan if work.stage == stage], stored)
    if (free := shutil.disk_usage(run.root).free + run.unfinished_bytes()) < needed:
        raise DiagevoError(
            f"The disk of {run.root} has {size(free)} free, and the stages that are left need up to {size(needed)}. "
            "Free some space, move the run, or need less: runtime.keep_checkpoints=1 deletes old rounds' models, and "
            "runtime.updates_per_checkpoint=null takes no checkpoints within a stage. runtime.check_disk=false starts "
            "anyway."
        )
