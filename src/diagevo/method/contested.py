"""Finds the causes whose votes may be won by a misconception. This departs from the paper.

Slips scatter over many wrong answers. Where the votes that miss the label agree with each other, two methods compete,
and a vote cannot say which of them is right.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import comb

from diagevo.method.candidates import Candidate
from diagevo.method.records import exact

_FEWEST_PAIRS = 10  # with fewer, agreement is chance


def dissenting_pairs(dissents: Sequence[Sequence[int]]) -> tuple[int, int]:
    """Take each question's counts of the votes that miss its label. Return how many pairs agree, and of how many."""
    return sum(comb(count, 2) for each in dissents for count in each), sum(comb(sum(each), 2) for each in dissents)


def is_contested(agreeing: int, pairs: int, above: float) -> bool:
    return pairs >= _FEWEST_PAIRS and agreeing > exact(above) * pairs


def contested_causes(candidates: Sequence[Candidate], above: float | None) -> set[str]:
    """Return the causes on whose questions more than this share of the pairs of dissenting votes agree."""
    if above is None:
        return set()
    dissents = defaultdict(list)
    for each in candidates:
        cause_ids = each.proposal.target.cause_ids
        if cause_ids and each.tally and not each.duplicate_of:
            dissents[cause_ids[0]].append([count for _, count in each.tally.votes[1:]])
    return {name for name, each in dissents.items() if is_contested(*dissenting_pairs(each), above)}


def without_contested(candidates: Sequence[Candidate], above: float | None) -> list[Candidate]:
    """Drop the kept candidates that target a contested cause."""
    contested = contested_causes(candidates, above)
    return [
        replace(each, reason="contested") if each.kept and contested & set(each.proposal.target.cause_ids) else each
        for each in candidates
    ]
