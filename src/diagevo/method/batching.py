"""How a curriculum is split into the solver's updates."""

import math


def solver_updates(questions: int, prompts_per_update: int, max_updates: int, multiple: int = 1) -> tuple[int, int]:
    """(updates, prompts in each) for one pass over the curriculum, cut off at `max_updates`.

    The trainer drops a short last batch. So a curriculum that does not fill every update is spread evenly instead.
    The prompts in each are a `multiple`, so that the ranks can share them equally.
    """
    updates = min(max_updates, math.ceil(questions / prompts_per_update))
    return updates, min(prompts_per_update, multiple * math.ceil(questions / updates / multiple))


def prompt_multiple(completions_per_prompt: int, ranks: int) -> int:
    """The fewest prompts whose completions the ranks can share equally."""
    return ranks // math.gcd(completions_per_prompt, ranks)
