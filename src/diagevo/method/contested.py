"""Finds the causes whose votes may be won by a misconception. This departs from the paper.

Slips scatter over many wrong answers. Where the votes that miss the label agree with each other, two methods compete,
and a vote cannot say which of them is right.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import comb

from diagevo.method.candidates import Candidate
from diagevo.method.records import exact

_FEWEST_PAIRS = 10  # with fewer, agreement is chance


def contested_causes(candidates: Sequence[Candidate], above: float | None) -> set[str]:
    """Return the causes on whose questions more than this share of the pairs of dissenting votes agree."""
    if above is None:
        return set()
    agreeing, pairs = Counter[str](), Counter[str]()
    for each in candidates:
        cause_ids = each.proposal.target.cause_ids
        if cause_ids and each.tally and not each.duplicate_of:
            active, dissent = cause_ids[0], [count for _, count in each.tally.votes[1:]]
            agreeing[active] += sum(comb(count, 2) for count in dissent)
            pairs[active] += comb(sum(dissent), 2)
    return {name for name, count in pairs.items() if count >= _FEWEST_PAIRS and agreeing[name] > exact(above) * count}


def without_contested(candidates: Sequence[Candidate], above: float | None) -> list[Candidate]:
    """Drop the kept candidates that target a contested cause."""
    contested = contested_causes(candidates, above)
    return [
        replace(each, reason="contested") if each.kept and contested & set(each.proposal.target.cause_ids) else each
        for each in candidates
    ]
