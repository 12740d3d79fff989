"""What the first responses of a vote say about all N of them: for certain, and in all likelihood.

For the likelihoods, answers are taken to come from a Chinese restaurant process. A response repeats an earlier answer
in proportion to its count, or gives a new one in proportion to the question's spread, which is unknown.
"""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from statistics import fmean, pstdev

from diagevo.method.filtering import Filter
from diagevo.method.voting import Equal, Tally, count_votes, share

_SPREADS = (0.1, 0.3, 1, 3, 10, 30)  # equally likely before any vote: from one answer to a new one each time
_ENDINGS = 2000


@dataclass(frozen=True)
class EstimatedTally(Tally):
    """A vote that stopped early. Its `p1` is what all `planned` responses are expected to give."""

    planned: int

    @property
    def p1(self) -> float:
        return float(expected_p1(self, self.planned))


def expected_p1(begun: Tally, votes: int) -> Fraction:
    """Return the mean p1 over the ways that the vote may end. The share so far would overstate a low one."""
    if begun.total >= votes:
        return share(begun, 1)
    return Fraction(sum(top for top, _ in _endings(_counts(begun), begun.total, votes)), votes * _ENDINGS)


def p1_error(begun: Tally, votes: int) -> float:
    """Return the standard deviation of p1 over the ways that the vote may end."""
    return _p1_error(_counts(begun), begun.total, votes)


def chance_to_pass(begun: Tally, votes: int, rule: Filter) -> float:
    return _chance_to_pass(_counts(begun), begun.total, votes, rule)


def _counts(begun: Tally) -> tuple[int, ...]:
    return tuple(count for _, count in begun.votes)


@lru_cache(maxsize=4096)
def _p1_error(counts: tuple[int, ...], seen: int, votes: int) -> float:
    return pstdev([top / votes for top, _ in _endings(counts, seen, votes)])


@lru_cache(maxsize=4096)
def _chance_to_pass(counts: tuple[int, ...], seen: int, votes: int, rule: Filter) -> float:
    endings = Counter(_endings(counts, seen, votes))
    passes = [bool(top) and not rule.rejection(Tally((("", top), ("", second)), votes)) for top, second in endings]
    return fmean(passes, list(endings.values()))


@lru_cache(maxsize=1024)
def _endings(counts: tuple[int, ...], seen: int, votes: int) -> list[tuple[int, int]]:
    """Draw endings of the vote, each as its two highest counts. The same counts always give the same endings."""
    rng, start = random.Random(0), [seen - sum(counts), *counts]  # those without an answer are a group too
    groups = sum(map(bool, start))
    log_weights = [groups * math.log(each) + math.lgamma(each) - math.lgamma(each + seen) for each in _SPREADS]
    weights, endings = [math.exp(each - max(log_weights)) for each in log_weights], []
    for spread in rng.choices(_SPREADS, weights, k=_ENDINGS):
        sizes = list(start)
        for _ in range(votes - seen):
            [place] = rng.choices(range(len(sizes) + 1), [*sizes, spread])
            sizes[place : place + 1] = [sum(sizes[place : place + 1]) + 1]
        top, second, *_ = sorted([*sizes[1:], 0, 0], reverse=True)
        endings.append((top, second))
    return endings


def is_hopeless(rule: Filter, answers: Sequence[str | None], votes: int, equal: Equal) -> bool:
    """Return whether a vote that began with `answers` is dropped, however the rest of its `votes` come out.

    Equality is not transitive: 1/3 equals 0.333 and 0.3333, which differ. A later response can therefore split or join
    the groups that were counted so far, and only the groups that it cannot change are relied on.
    """
    if rule.rejection(count_votes(answers, equal)) is None:
        return False
    remaining = votes - len(answers)
    spellings = Counter(answer for answer in answers if answer is not None)
    fixed = _fixed_groups(spellings, remaining, equal)
    first, second = [*fixed, 0, 0][:2]
    # At best, the remaining responses join the largest fixed group, or all other answers become one that overtakes it.
    best_cases = [(first + more, second) for more in range(remaining + 1)]
    best_cases += [(size, first) for size in range(first + 1, spellings.total() - sum(fixed) + remaining + 1)]
    return all(rule.rejection(Tally((("", top), ("", runner_up)), votes)) for top, runner_up in best_cases if top)


def _fixed_groups(spellings: Counter[str], remaining: int, equal: Equal) -> list[int]:
    """Return the sizes of the groups that can only grow, largest first.

    Such a group's spellings all equal each other and no other. One of them is also too frequent for a new spelling to
    overtake, so that `count_votes` forms the group before a new spelling can claim any of it.
    """
    groups = {
        frozenset(other for other in spellings if other == spelling or equal(spelling, other))
        for spelling, count in spellings.items()
        if count > remaining
    }
    closed = [
        group
        for group in groups
        if all(equal(a, b) == equal(b, a) == (b in group) for a in group for b in spellings if a != b)
    ]
    return sorted((sum(spellings[spelling] for spelling in group) for group in closed), reverse=True)
