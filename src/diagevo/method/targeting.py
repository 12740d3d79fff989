"""Chooses the causes that each question targets."""

import random
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from diagevo.method.memory import Memory
from diagevo.method.records import Target, exact
from diagevo.method.settings import Settings, Share


class Targeting(Settings):
    k: Annotated[float, Field(gt=0)] = 0.5
    """The paper's k in the schedule of free questions. A larger k asks more of them."""
    epsilon: Share | None = None
    """A fixed share of free questions, in place of the schedule. Without an Active cause, all are free."""
    stitching: Literal["same_node", "random", "none"] = "same_node"
    """Where the Mastered cause comes from: `same_node`, `random` (any node) or `none` (never stitch)."""


def epsilon(memory: Memory, settings: Targeting) -> float:
    """Return the probability of a free question: F_1 / (F_1 + F_t / k), and 1 when no cause is Active."""
    total = sum(cause.frequency for cause in memory.causes)
    if total == 0:
        return 1.0
    if settings.epsilon is not None:
        return settings.epsilon
    reference = memory.reference_frequency or total
    return float(reference / (reference + total / exact(settings.k)))


def draw_target(memory: Memory, settings: Targeting, rng: random.Random) -> Target:
    """Draw a free question with probability epsilon, or else an Active cause by its frequency, stitched if possible."""
    if rng.random() < epsilon(memory, settings):
        return Target()
    active = [cause for cause in memory.causes if cause.state == "active"]
    [cause] = rng.choices(active, [each.frequency for each in active])
    mastered = [each for each in memory.causes if each.state == "mastered" and settings.stitching != "none"]
    partners = [each.id for each in mastered if each.node_id == cause.node_id or settings.stitching == "random"]
    return Target((cause.id, rng.choice(partners)) if partners else (cause.id,))


def describe(memory: Memory, targets: Sequence[Target]) -> list[tuple[str, ...]]:
    """Return for each target its skill node's label and its causes' descriptions. A free question has none."""
    causes, labels = {cause.id: cause for cause in memory.causes}, {node.id: node.label for node in memory.nodes}
    targeted = ([causes[cause_id] for cause_id in target.cause_ids] for target in targets)
    return [(labels[each[0].node_id], *(cause.description for cause in each)) if each else () for each in targeted]
