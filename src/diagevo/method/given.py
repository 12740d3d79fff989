"""Which of the user's questions enter a round's pool, and where in it."""

import math
import random

from diagevo.method.protocols import seed_from
from diagevo.method.records import exact


def given_order(available: int, share: float, pool: int, round_number: int, seed: int) -> list[int]:
    """Return the numbers of all the questions, in the order that a round takes them.

    The rounds go through one shuffled order, each from where the first pool of the one before ended.
    """
    order = random.Random(seed_from(seed, "given")).sample(range(available), available)
    size = min(math.ceil(exact(share) * pool), available)
    start = (round_number - 1) * size % available
    order = order[start:] + order[:start]
    # A vote ends when the curriculum is full, so the same questions must not come last in every round.
    return random.Random(seed_from(seed, "given", round_number)).sample(order[:size], size) + order[size:]


def given_at(place: int, share: float) -> int | None:
    """Return which of the round's given questions stands at this place of the pool, or None if the challenger's does.

    They are spread evenly, so that any first part of the pool has its share.
    """
    before = math.ceil(exact(share) * place)
    return before if math.ceil(exact(share) * (place + 1)) > before else None
