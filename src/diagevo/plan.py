"""The dry run: what each stage will do at most, worked out from the recipe alone."""

from pathlib import Path
from typing import Any

from diagevo.backends.model_size import count_parameters
from diagevo.recipe import Recipe
from diagevo.release_settings import Publish
from diagevo.stages.needs import Work, model_bytes, passing_bytes, round_plan
from diagevo.terminal.summary import size, table


def describe_plan(recipe: Recipe, root: Path) -> str:
    counted = count_parameters(recipe.model)
    checkpoint = model_bytes(recipe, counted[0]) if counted else 0
    rows: list[tuple[Any, ...]] = [
        (_label(work), work.prompts, work.completions, work.updates, work.tokens, work.disk(checkpoint))
        for work in round_plan(recipe)
    ]
    totals = [sum(column) for column in list(zip(*rows, strict=True))[1:]]
    earlier = (recipe.start.round or 1) if recipe.start.run else 0
    rounds = 1 if recipe.start.curriculum else max(recipe.rounds - earlier, 0)
    rows += [("one round", *totals), (f"all {rounds} rounds", *(total * rounds for total in totals))]
    header = ("stage", "prompts", "completions", "updates", "token ceiling", "disk")
    passing = size(passing_bytes(recipe, round_plan(recipe), checkpoint))
    training = f"LoRA of rank {recipe.lora.rank}" if recipe.lora else "full fine-tuning"
    disk = (
        f"Disk assumes {counted[0] / 1e6:,.0f} million parameters ({counted[1]}) and text before compression."
        if counted
        else f"Disk leaves out the checkpoints: the size of {recipe.model.name} is unknown until it is downloaded."
    )
    return "\n".join(
        [
            "Dry run: no model is loaded and nothing is written.\n",
            f"  model          {recipe.model.name} ({training})",
            f"  diagnostician  {recipe.diagnostician.name if recipe.memory.enabled else 'none'}",
            f"  sampling       {recipe.runtime.backend}",
            f"  embedder       {recipe.embedder.name}",
            f"  evaluation     {', '.join([*recipe.evaluation.tasks, *recipe.evaluation.data]) or 'none'}",
            *(f"  starts from    the {kind} in {source}" for kind, source in recipe.start.sources.items()),
            f"  published      {_publication(recipe.publish)}",
            f"  output         {root}\n",
            *table([header, *((*row[:-1], size(row[-1])) for row in rows)]),
            "\nEach figure is an upper bound. The token ceiling counts completion tokens, not prompt tokens.",
            f"Voting stops once {recipe.full_curriculum:,} questions are kept.",
            f"Top-up runs only while fewer than {recipe.curriculum.min_questions:,} questions are kept.",
            "Not counted: one diagnostician call for each pair of similar skill nodes, evaluation, and downloads.",
            disk,
            f"While it runs, a training stage needs {passing} more.",
            *_pruning((keep := recipe.runtime.keep_checkpoints) and keep + bool(recipe.stopping), checkpoint),
        ]
    )


def _label(work: Work) -> str:
    return f"  {work.part}" if work.part else work.stage


def _publication(settings: Publish) -> str:
    visibility = "private" if settings.private else "public"
    return f"to {settings.repo}-* on the Hub; new repositories are {visibility}" if settings.repo else "nowhere"


def _pruning(keep: int | None, checkpoint: float) -> list[str]:
    return [f"With keep_checkpoints, the models take {size(2 * (keep + 1) * checkpoint)} at most."] if keep else []
