"""Chooses the causes that each question targets."""

import math
import random
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Annotated, Literal

from pydantic import Field

from diagevo.method.memory import Cause, Memory
from diagevo.method.records import Target, exact
from diagevo.method.settings import Settings, Share

_MOST_WORTH = 3  # so that enough free questions are left to compare the causes with


class Targeting(Settings):
    k: Annotated[float, Field(gt=0)] = 0.5
    """The paper's k in the schedule of free questions. A larger k asks more of them."""
    epsilon: Share | None = None
    """A fixed share of free questions, in place of the schedule. Without an Active cause, all are free."""
    stitching: Literal["same_node", "random", "none"] = "same_node"
    """Where the Mastered cause comes from: `same_node`, `random` (any node) or `none` (never stitch)."""


def epsilon(memory: Memory, settings: Targeting, is_tested: bool = False) -> float:
    """Return the probability of a free question: F_1 / (F_1 + F_t / k), and 1 when no cause is Active.

    In the tested memory, what a targeted question is worth beside a free one takes the place of F_t / F_1.
    """
    total = sum(cause.frequency for cause in memory.causes)
    if total == 0:
        return 1.0
    if settings.epsilon is not None:
        return settings.epsilon
    if is_tested:
        active = _active(memory)
        mean = fmean([each.worth for each in active], [_weight(each, is_tested) for each in active])
        return 1 / (1 + min(mean, _MOST_WORTH) / settings.k)
    reference = memory.reference_frequency or total
    return float(reference / (reference + total / exact(settings.k)))


def _active(memory: Memory) -> list[Cause]:
    return [cause for cause in memory.causes if cause.state == "active"]


def _weight(cause: Cause, is_tested: bool) -> float:
    """Targeting a cause raises its frequency, so the tested memory takes only the root of that."""
    return math.sqrt(cause.frequency) * cause.worth if is_tested else cause.frequency


def draw_target(memory: Memory, settings: Targeting, rng: random.Random, is_tested: bool = False) -> Target:
    """Draw a free question with probability epsilon, or else an Active cause by its weight, stitched if possible."""
    if rng.random() < epsilon(memory, settings, is_tested):
        return Target()
    [cause] = rng.choices(active := _active(memory), [_weight(each, is_tested) for each in active])
    mastered = [each for each in memory.causes if each.state == "mastered" and settings.stitching != "none"]
    partners = [each.id for each in mastered if each.node_id == cause.node_id or settings.stitching == "random"]
    return Target((cause.id, rng.choice(partners)) if partners else (cause.id,))


def describe(memory: Memory, targets: Sequence[Target]) -> list[tuple[str, ...]]:
    """Return for each target its skill node's label and its causes' descriptions. A free question has none."""
    causes, labels = {cause.id: cause for cause in memory.causes}, {node.id: node.label for node in memory.nodes}
    targeted = ([causes[cause_id] for cause_id in target.cause_ids] for target in targets)
    return [(labels[each[0].node_id], *(cause.description for cause in each)) if each else () for each in targeted]


def choose_given(
    places: Sequence[int], near: Mapping[str, Sequence[int]], count: int, draw: Callable[[], Target]
) -> list[tuple[int, tuple[str, ...]]]:
    """Return the places of given problems in a new order, each with the cause that it is chosen for, if any.

    Each of the first `count` gets a target, and is then the first problem that is `near` its cause. Without a target,
    or when its cause has run out, it is the first that is left.
    """
    queues, rest = {name: deque(each) for name, each in near.items()}, deque(places)
    chosen: dict[int, tuple[str, ...]] = {}
    for _ in range(min(count, len(places))):
        cause_ids = draw().cause_ids[:1]
        own = queues.get(cause_ids[0], deque()) if cause_ids else deque()
        for queue in (own, rest):
            while queue and queue[0] in chosen:
                queue.popleft()
        chosen[(own or rest)[0]] = cause_ids if own else ()
    return [*chosen.items(), *((place, ()) for place in rest if place not in chosen)]
