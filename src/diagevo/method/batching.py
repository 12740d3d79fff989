"""How a curriculum is split into the solver's updates."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
_STEPS_PER_UPDATE = 10


def solver_updates(
    questions: int, prompts_per_update: int, max_updates: int, multiple: int = 1, passes: int = 1
) -> tuple[int, int]:
    """Return the number of updates, at most `max_updates`, and the prompts in each, for `passes` over the curriculum.

    The trainer drops a short last batch. So a curriculum that does not fill every update is spread evenly instead.
    The prompts in each are a `multiple`, so that the ranks and the optimizer steps can share them equally.
    """
    if not max_updates:
        return 0, 0
    most = min(prompts_per_update, multiple * math.ceil(questions / multiple))
    updates = min(max_updates, math.ceil(passes * questions / most))
    return updates, min(most, multiple * math.ceil(passes * questions / updates / multiple))


def training_order(curriculum: Sequence[T], passes: int, rng: random.Random) -> Iterator[T]:
    """Yield each pass in an order of its own. The last is then repeated, to fill an update."""
    order = list(curriculum)
    for _ in range(passes):
        rng.shuffle(order)
        yield from order
    while True:
        yield from order


def supervised_updates(problems: int, per_step: int, epochs: int, ranks: int = 1) -> tuple[int, int, int]:
    """Return the number of updates, the optimizer steps in each, and the problems in a step.

    Here an update is only the stretch between two checkpoints.
    """
    steps, each = solver_updates(problems, per_step, epochs * problems, ranks, epochs)
    updates = math.ceil(steps / _STEPS_PER_UPDATE)
    return updates, math.ceil(steps / updates), each
