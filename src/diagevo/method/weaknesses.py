"""Treats each cause as a hypothesis: measures the solver on the cause's questions, and compares that with the others.

This goes beyond the paper, which believes the diagnostician.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from diagevo.method.contested import dissenting_pairs
from diagevo.method.memory import Measurement
from diagevo.method.nearness import Profile, Vectors, questions_of
from diagevo.method.observations import Observation
from diagevo.method.statistics import Estimate, share

_FALSE_ALARMS = 0.025  # the chance that any cause is confirmed, if failures have nothing to do with the questions


def assign(profiles: Mapping[str, Profile], seen: Sequence[Observation], vectors: Vectors) -> dict[str, list[int]]:
    """Return the places of each cause's questions: those that target it, and the free ones that are near it."""
    free = [place for place, each in enumerate(seen) if not each.cause_ids and each.failure_rate is not None]
    near = questions_of(profiles, [seen[place].question for place in free], vectors)
    found = {name: [free[each] for each in places] for name, places in near.items()}
    for place, each in enumerate(seen):
        if each.cause_ids:  # a stitched question's second cause is Mastered, and not what makes it hard
            found[each.cause_ids[0]].append(place)
    return found


def failure_rate(seen: Sequence[Observation]) -> Estimate | None:
    asked = _asked(seen)
    return share(_rates(asked), min(each.responses for each in asked)) if asked else None


def measure(
    profiles: Mapping[str, Profile], seen: Sequence[Observation], places: Mapping[str, Sequence[int]]
) -> dict[str, Measurement]:
    """Return the measurement of each cause that has a question."""
    found = {}
    for name, own_places in places.items():
        own, taken = [seen[place] for place in own_places], set(own_places)
        if (rate := failure_rate(own)) is None:
            continue
        # Targeted questions are mostly hard, so free ones are the fairer comparison.
        rest = [each for place, each in enumerate(seen) if place not in taken]
        others = [each for each in rest if not each.cause_ids] or rest
        examples = set(profiles[name].examples)
        fresh = ([each for each in side if each.question not in examples] for side in (own, others))
        votes = [each.dissent for each in own if each.dissent is not None]
        agreeing, pairs = dissenting_pairs(votes)
        found[name] = Measurement(
            questions=len(_asked(own)),
            failure_rate=rate.value,
            low=rate.low,
            high=rate.high,
            other_failure_rate=fmean(rates) if (rates := _rates(others)) else None,
            confirmed=_chance_of_so_many_failures(*map(_rates, fresh)) * len(places) <= _FALSE_ALARMS,
            candidates=len(own),
            useful=sum(each.is_useful for each in own),
            other_useful_share=fmean(each.is_useful for each in others) if others else None,
            by_votes=bool(votes),
            dissenting_pairs=pairs,
            agreeing_pairs=agreeing,
        )
    return found


def _asked(seen: Sequence[Observation]) -> list[Observation]:
    return [each for each in seen if each.failure_rate is not None]


def _rates(seen: Sequence[Observation]) -> list[float]:
    return [float(each.failure_rate) for each in seen if each.failure_rate is not None]


def _chance_of_so_many_failures(own: Sequence[float], others: Sequence[float]) -> float:
    """Fisher's one-sided test. A question counts as one trial however many responses it has, which errs on caution."""
    from scipy.stats import hypergeom  # slow to import

    if not own or not others:
        return 1.0
    failed = math.floor(math.fsum(own) + 1e-9)
    in_all = failed + math.ceil(math.fsum(others) - 1e-9)
    return float(hypergeom.sf(failed - 1, len(own) + len(others), in_all, len(own)))
