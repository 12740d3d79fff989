"""Asks a trained model as its recipe does, with its tools."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from diagevo.base.errors import InputError
from diagevo.evaluation.checkpoints import find_checkpoint
from diagevo.method.problem import Problem
from diagevo.method.records import Usage
from diagevo.recipe.reading import RecipeSource, load_recipe
from diagevo.recipe.task import task_of


def solve(
    model: str | os.PathLike[str],
    questions: Sequence[str],
    recipe: RecipeSource,
    *,
    revision: str | None = None,
    overrides: Iterable[str] = (),
) -> list[str]:
    """Return the model's greedy response to each question, with the calls that it made and their results.

    Args:
        model: A folder or a Hub id, with whole weights or an adapter.
        questions: They are asked with the prompt and the tools that the solver trains with.
        recipe: A YAML file, a bundled name or a mapping of settings, to which `overrides` apply.

    Example:
        diagevo.solve("runs/cpu-tools/model", ["Ana has 312 figs and eats 47. How many are left?"], "cpu-tools")
    """
    from diagevo.models.hosting import load_sampler

    if isinstance(questions, str):
        raise InputError("questions takes a list of questions, not one string.")
    settings, found = load_recipe(recipe, overrides), find_checkpoint(os.fspath(model), revision, None)
    weights = settings.model.model_copy(update={"name": found.name, "revision": found.revision})
    sampler = load_sampler(weights, found.adapter, settings.runtime, seed=0, usage=Usage(), label="solving")
    prompts = list(map(task_of(settings).training_prompt, map(Problem, questions)))
    return [reply.text for [reply] in sampler.sample(prompts, replace(settings.solver.sampling, temperature=0.0))]
