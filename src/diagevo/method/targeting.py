"""Chooses what each question is aimed at."""

import random
from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Literal

from pydantic import Field

from diagevo.method.memory import Memory
from diagevo.method.records import Target, exact
from diagevo.method.settings import Settings, Share


class Targeting(Settings):
    k: Annotated[float, Field(gt=0)] = 0.5
    epsilon: Share | None = None  # fixed, in place of the schedule
    stitching: Literal["same_node", "random", "none"] = "same_node"


def epsilon(memory: Memory, settings: Targeting) -> float:
    """The probability of a free question: F_1 / (F_1 + F_t / k), and 1 when no cause is Active."""
    total = sum(cause.frequency for cause in memory.causes)
    if total == 0:
        return 1.0
    if settings.epsilon is not None:
        return settings.epsilon
    reference = memory.reference_frequency or total
    return float(reference / (reference + total / exact(settings.k)))


def draw_targets(memory: Memory, settings: Targeting, count: int, rng: random.Random) -> list[Target]:
    free_share = epsilon(memory, settings)
    active = [cause for cause in memory.causes if cause.state == "active"]
    cumulative = list(accumulate(cause.frequency for cause in active))
    mastered: dict[str, list[str]] = {node.id: [] for node in memory.nodes}
    for cause in memory.causes:
        if cause.state == "mastered" and settings.stitching != "none":
            mastered[cause.node_id].append(cause.id)
    if settings.stitching == "random":
        mastered = dict.fromkeys(mastered, [cause for causes in mastered.values() for cause in causes])  # noqa: RUF024

    def draw() -> Target:
        if rng.random() < free_share:
            return Target()
        [cause] = rng.choices(active, cum_weights=cumulative)
        siblings = mastered[cause.node_id]
        return Target((cause.id, rng.choice(siblings)) if siblings else (cause.id,))

    return [draw() for _ in range(count)]


def describe(memory: Memory, targets: Sequence[Target]) -> list[tuple[str, ...]]:
    """For each, the skill node's label and then each cause's description; nothing for a free question."""
    causes, labels = {cause.id: cause for cause in memory.causes}, {node.id: node.label for node in memory.nodes}
    aimed_at = ([causes[cause_id] for cause_id in target.cause_ids] for target in targets)
    return [(labels[each[0].node_id], *(cause.description for cause in each)) if each else () for each in aimed_at]
