"""The dry run: what each stage will do at most, worked out from the recipe alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagevo.backends.model_size import count_parameters
from diagevo.method.batching import solver_updates
from diagevo.recipe import Recipe
from diagevo.release_settings import Publish
from diagevo.terminal.summary import table

_BYTES_PER_WEIGHT = 4  # checkpoints are fp32
_BYTES_PER_TOKEN = 4  # of text, before compression


@dataclass(frozen=True)
class Work:
    name: str
    prompts: int
    completions_per_prompt: int
    tokens_per_completion: int
    updates: int = 0
    stores_text: bool = True
    stores_model: bool = False

    @property
    def completions(self) -> int:
        return self.prompts * self.completions_per_prompt

    @property
    def tokens(self) -> int:
        return self.completions * self.tokens_per_completion


def round_plan(recipe: Recipe) -> list[Work]:
    challenger, solver, pool = recipe.challenger, recipe.solver, recipe.curriculum
    votes, top_up = recipe.voting.responses_per_question, pool.budget - pool.candidates
    asking, solving = challenger.max_completion_tokens, solver.max_completion_tokens
    diagnosing = recipe.diagnostician.max_completion_tokens
    asked = challenger.max_updates * challenger.prompts_per_update
    updates, prompts_per_update = solver_updates(pool.budget, solver.prompts_per_update, solver.max_updates)
    trained_on = updates * prompts_per_update
    attempts = trained_on * solver.completions_per_prompt
    failures = min(attempts, recipe.diagnosis.max_failures or attempts)
    group = challenger.completions_per_prompt
    if recipe.start.curriculum:  # its size is unknown until it is read
        trained_on = solver.max_updates * solver.prompts_per_update
        return [
            Work("train_solver", trained_on, solver.completions_per_prompt, solving, solver.max_updates, True, True)
        ]
    return [
        Work("train_challenger", asked, group, asking, challenger.max_updates, stores_text=False, stores_model=True),
        Work("  solver's votes", asked * group, votes, solving, stores_text=False),
        Work("generate", pool.candidates, 1, asking),
        Work("vote", pool.candidates, votes, solving),
        Work("  top-up questions", top_up, 1, asking),
        Work("  top-up votes", top_up, votes, solving),
        Work("train_solver", trained_on, solver.completions_per_prompt, solving, updates, stores_model=True),
        Work("diagnose", failures, 1, diagnosing),
        Work("  deduplicate, place", 2 * failures, 1, diagnosing, stores_text=False),
    ]


def _checkpoint_bytes(recipe: Recipe, parameters: int) -> float:
    if recipe.lora is None:
        return parameters * _BYTES_PER_WEIGHT
    # A layer of width d has about 12 d^2 weights and 18 d r adapter weights, and a model about d / 100 layers.
    width = (parameters * 100 / 12) ** (1 / 3)
    return parameters * 1.5 * recipe.lora.rank / width * _BYTES_PER_WEIGHT


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def describe_plan(recipe: Recipe, root: Path) -> str:
    size = count_parameters(recipe.model)
    checkpoint = _checkpoint_bytes(recipe, size[0]) if size else 0
    rows: list[tuple[Any, ...]] = [
        (work.name, work.prompts, work.completions, work.updates, work.tokens, _disk(work, checkpoint))
        for work in round_plan(recipe)
    ]
    totals = [sum(column) for column in list(zip(*rows, strict=True))[1:]]
    earlier = (recipe.start.round or 1) if recipe.start.run else 0
    rounds = 1 if recipe.start.curriculum else max(recipe.rounds - earlier, 0)
    rows += [("one round", *totals), (f"all {rounds} rounds", *(total * rounds for total in totals))]
    header = ("stage", "prompts", "completions", "updates", "token ceiling", "disk")
    training = f"LoRA of rank {recipe.lora.rank}" if recipe.lora else "full fine-tuning"
    disk = (
        f"Disk assumes {size[0] / 1e6:,.0f} million parameters ({size[1]}) and text before compression."
        if size
        else f"Disk leaves out the checkpoints: the size of {recipe.model.name} is unknown until it is downloaded."
    )
    return "\n".join(
        [
            "Dry run: no model is loaded and nothing is written.\n",
            f"  model          {recipe.model.name} ({training})",
            f"  diagnostician  {recipe.diagnostician.name}",
            f"  sampling       {recipe.runtime.backend}",
            f"  embedder       {recipe.embedder.name}",
            f"  evaluation     {', '.join([*recipe.evaluation.tasks, *recipe.evaluation.data]) or 'none'}",
            *(f"  starts from    the {kind} in {source}" for kind, source in recipe.start.sources.items()),
            f"  published      {_publication(recipe.publish)}",
            f"  output         {root}\n",
            *table([header, *((*row[:-1], _size(row[-1])) for row in rows)]),
            "\nEach figure is an upper bound. The token ceiling counts completion tokens, not prompt tokens.",
            f"Voting stops once {recipe.full_curriculum:,} questions are kept.",
            f"Top-up runs only while fewer than {recipe.curriculum.min_questions:,} questions are kept.",
            "Not counted: one diagnostician call for each pair of similar skill nodes, evaluation, and downloads.",
            disk,
        ]
    )


def _publication(settings: Publish) -> str:
    visibility = "private" if settings.private else "public"
    return f"to {settings.repo}-* on the Hub; new repositories are {visibility}" if settings.repo else "nowhere"


def _disk(work: Work, checkpoint_bytes: float) -> float:
    return work.stores_text * work.tokens * _BYTES_PER_TOKEN + work.stores_model * checkpoint_bytes
