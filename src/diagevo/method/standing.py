"""What the measurements of a cause add up to, under `memory.rule: tested`."""

import math
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from diagevo.method.contested import is_contested
from diagevo.method.memory import Measurement

History = Sequence[Measurement | None]  # by round

FEWEST_TO_PROMOTE = 4  # distinct questions
CONTESTED_ABOVE = 0.5  # unless the recipe has its own share
_FEWEST_TO_DOUBT, _FEWEST_TO_RETIRE = 2, 8  # questions
_WHEN_DOUBTED = 0.25  # of its share of the questions
_PRIOR_CANDIDATES = 2  # a cause starts with so many, which are as useful as free ones


def stands_out(found: Measurement | None) -> bool | None:
    """Return whether its questions fail more, or are useful more often, by a standard error. None is unknown."""
    if not found or found.questions < _FEWEST_TO_DOUBT:
        return None
    if found.other_failure_rate is None or (usual := found.other_useful_share) is None:
        return None
    fails_more = (found.failure_rate + found.low) / 2 > found.other_failure_rate
    return fails_more or found.useful / found.candidates > usual + math.sqrt(usual * (1 - usual) / found.candidates)


def _doubts(history: History) -> History:
    """Return the rounds since the cause was first found not to stand out, unless it has stood out again."""
    rounds = list(takewhile(lambda each: not stands_out(each), reversed(history)))
    return list(dropwhile(lambda each: stands_out(each) is None, reversed(rounds)))


def should_retire(history: History) -> bool:
    """A doubted cause gets few questions, so time counts against it too."""
    doubts = _doubts(history)
    questions = sum(each.questions for each in doubts if each)
    return len(doubts) > 2 or (len(doubts) == 2 and questions >= _FEWEST_TO_RETIRE)


def has_been_contested(history: History, above: float | None) -> bool:
    """All rounds count, because training on a misconception silences the dissent that showed it."""
    agreeing = sum(each.agreeing_pairs for each in history if each)
    pairs = sum(each.dissenting_pairs for each in history if each)
    return is_contested(agreeing, pairs, CONTESTED_ABOVE if above is None else above)


def worth(history: History, contested: bool) -> float:
    """Return how much a question that targets the cause is expected to teach, where a free one teaches 1."""
    recent = [each for each in history if each and each.other_useful_share is not None][-2:]
    expected = sum(each.candidates * max(each.other_useful_share or 0, 0.05) for each in recent)
    prior = _PRIOR_CANDIDATES * expected / sum(each.candidates for each in recent) if recent else 1
    ratio = (sum(each.useful for each in recent) + prior) / (expected + prior)
    return ratio * _WHEN_DOUBTED if contested or _doubts(history) else ratio
