"""Compares two models' logs on the causes that were diagnosed in both together."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from diagevo.method.observations import Observation
from diagevo.method.statistics import Estimate, paired_difference
from diagevo.method.weaknesses import failure_rate


def compared(logs: Sequence[Sequence[Observation]], questions: Mapping[str, set[str]]) -> Iterator[dict[str, Any]]:
    """Yield for each cause the two logs' failure rates on its `questions`, and the second's minus the first's."""
    for cause_id, own in questions.items():
        a, b = ([each for each in log if each.question in own] for log in logs)
        first, second = failure_rate(a), failure_rate(b)
        if first and second:
            rates = {"a": first, "b": second, "b_minus_a": _paired(a, b) or _independent(first, second)}
            counts = {"cause_id": cause_id, "questions_a": len(a), "questions_b": len(b)}
            yield counts | {name: asdict(rate) for name, rate in rates.items()}


def _paired(a: Sequence[Observation], b: Sequence[Observation]) -> Estimate | None:
    """Return None unless both were asked the same questions."""
    a, b = (sorted(side, key=lambda each: each.question) for side in (a, b))
    if [each.question for each in a] != [each.question for each in b]:
        return None
    before, after = ([float(each.failure_rate or 0) for each in side] for side in (a, b))
    return paired_difference(before, after, min(each.responses for each in (*a, *b)))


def _independent(a: Estimate, b: Estimate) -> Estimate:
    """Newcombe's interval."""
    below, above = math.hypot(b.value - b.low, a.high - a.value), math.hypot(b.high - b.value, a.value - a.low)
    return Estimate(b.value - a.value, b.value - a.value - below, b.value - a.value + above)
