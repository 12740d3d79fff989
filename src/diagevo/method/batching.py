"""How a curriculum is split into the solver's updates."""

import math


def solver_updates(questions: int, prompts_per_update: int, max_updates: int) -> tuple[int, int]:
    """(updates, prompts in each) for one pass over the curriculum, cut off at `max_updates`.

    The trainer drops a short last batch. So a curriculum that does not fill every update is spread evenly instead.
    """
    updates = min(max_updates, math.ceil(questions / prompts_per_update))
    return updates, min(prompts_per_update, math.ceil(questions / updates))
