"""A round's candidates: what the challenger proposed, how the solver voted, and what is kept."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import get_args

from diagevo.method.filtering import VoteReason
from diagevo.method.partial_votes import expected_p1
from diagevo.method.problem import Problem
from diagevo.method.records import Target
from diagevo.method.verification import CheckReason
from diagevo.method.voting import Tally, with_label

DROP_REASONS = (
    "malformed",
    "duplicate",
    "copied_example",
    "test_question",
    "too_long",
    *get_args(VoteReason),
    *get_args(CheckReason),
    "surplus",
)


@dataclass(frozen=True)
class Proposal:
    id: str
    target: Target
    output: str  # the challenger's whole reply
    problem: Problem | None  # None when the reply is malformed

    @property
    def question(self) -> str | None:
        return self.problem.question if self.problem else None


@dataclass(frozen=True)
class Candidate:
    proposal: Proposal
    reason: str  # "kept", or why it is dropped
    tally: Tally | None = None
    responses: tuple[str, ...] = ()
    duplicate_of: str | None = None

    @property
    def kept(self) -> bool:
        return self.reason == "kept"

    @property
    def labelled(self) -> Problem:
        """The problem with its label. This needs a vote."""
        assert self.proposal.problem and self.tally
        return with_label(self.proposal.problem, self.tally)


def top_up_size(candidates: Sequence[Candidate], min_questions: int, budget: int) -> int:
    """Return how many more proposals should reach `min_questions` at the keep rate so far, within the budget."""
    kept = sum(candidate.kept for candidate in candidates)
    wanted = math.ceil((min_questions - kept) * len(candidates) / kept) if kept else len(candidates)
    return max(0, min(wanted, budget - len(candidates)))


def drop_counts(candidates: Iterable[Candidate]) -> dict[str, int]:
    """Count each of the built-in reasons, and then those that plug-ins gave."""
    counts = Counter(candidate.reason for candidate in candidates if not candidate.kept)
    return dict.fromkeys(DROP_REASONS, 0) | dict(counts.most_common())


def p1_by_cause(candidates: Iterable[Candidate], votes: int = 0) -> dict[str, list[Fraction]]:
    """Return the p1 of every candidate that targets each cause, kept or not. One without a vote has none.

    Where a vote stopped short of `votes`, its p1 is an estimate.
    """
    p1s = defaultdict(list)
    for candidate in candidates:
        if candidate.tally is not None:
            for cause_id in candidate.proposal.target.cause_ids:
                p1s[cause_id].append(expected_p1(candidate.tally, votes))
    return dict(p1s)
