"""The challenger's prompts, for people with their own trainer."""

import random
from numbers import Integral
from typing import TYPE_CHECKING

import pyarrow as pa

from diagevo.base.errors import InputError
from diagevo.method.memory import Memory
from diagevo.method.targeting import describe
from diagevo.recipe.reading import RecipeSource, recipe_without_training
from diagevo.recipe.rules import Rules
from diagevo.store.sources import Source, as_memory
from diagevo.store.tables import MESSAGES

if TYPE_CHECKING:
    from datasets import Dataset

_COLUMNS = {"prompt": MESSAGES, "mode": pa.string(), "cause_ids": pa.list_(pa.string())}


def challenger_prompts(
    memory: Memory | Source, count: int, recipe: RecipeSource | None = None, seed: int = 0
) -> "Dataset":
    """Return `count` requests for a new question, which target the memory's causes as a run's next round would.

    The columns are `prompt` (chat messages), `mode` and `cause_ids`. `recipe` gives the templates and the targeting.

        requests = diagevo.challenger_prompts(memory, 256, seed=1)
    """
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 0:
        raise InputError(f"count must be a whole number of prompts, not {count!r}.")
    settings, memory, rng = recipe_without_training(recipe), as_memory(memory), random.Random(seed)
    rules, rows = Rules(settings), []
    targets = [rules.target(memory, rng) for _ in range(count)]
    for target, texts in zip(targets, describe(memory, targets), strict=True):
        prompt = rules.task.challenger_prompt(settings.challenger.prompts, rng, texts, (), None)
        rows.append({"prompt": prompt.messages, "mode": target.mode, "cause_ids": target.cause_ids})
    from datasets import Dataset

    return Dataset(pa.Table.from_pylist(rows, pa.schema(_COLUMNS)))
