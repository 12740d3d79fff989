"""A round's pool: what the challenger proposed, how the solver voted, and what is kept."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal, get_args

from diagevo.method.filtering import Filter, VoteReason
from diagevo.method.protocols import Completion
from diagevo.method.questions import duplicate_key
from diagevo.method.records import Target
from diagevo.method.voting import Tally, share, tally

Reason = Literal["kept", "malformed", "duplicate", "copied_example", "too_long", VoteReason]
DROP_REASONS: tuple[Reason, ...] = get_args(Reason)[1:]


@dataclass(frozen=True)
class Proposal:
    id: str
    target: Target
    output: str  # the challenger's whole reply
    question: str | None  # None when the reply is malformed


@dataclass(frozen=True)
class Candidate:
    proposal: Proposal
    reason: Reason
    tally: Tally | None = None
    responses: tuple[str, ...] = ()
    duplicate_of: str | None = None

    @property
    def kept(self) -> bool:
        return self.reason == "kept"


class Pool:
    """Judges proposals as they arrive. `solve` samples the construction responses of each question."""

    def __init__(
        self, solve: Callable[[list[str]], list[list[Completion]]], rule: Filter, example_questions: Iterable[str]
    ) -> None:
        self.candidates: list[Candidate] = []
        self._solve, self._rule = solve, rule
        self._examples = {duplicate_key(question) for question in example_questions}
        self._voted: dict[str, Candidate] = {}

    def add(self, proposals: Sequence[Proposal]) -> None:
        fresh: dict[str, Proposal] = {}
        for proposal in proposals:
            key = duplicate_key(proposal.question or "")
            if key and key not in self._examples and key not in self._voted:
                fresh.setdefault(key, proposal)
        responses = self._solve([proposal.question or "" for proposal in fresh.values()])
        for (key, proposal), completions in zip(fresh.items(), responses, strict=True):
            self._voted[key] = self._vote(proposal, completions)
        self.candidates += [self._judge(proposal) for proposal in proposals]

    def _vote(self, proposal: Proposal, completions: Sequence[Completion]) -> Candidate:
        if any(completion.finish == "prompt_too_long" for completion in completions):
            return Candidate(proposal, "too_long")
        responses = tuple(completion.text for completion in completions)
        result = tally(responses)
        return Candidate(proposal, self._rule.rejection(result) or "kept", result, responses)

    def _judge(self, proposal: Proposal) -> Candidate:
        if proposal.question is None:
            return Candidate(proposal, "malformed")
        first = self._voted.get(duplicate_key(proposal.question))
        if first is None:
            return Candidate(proposal, "copied_example")
        if first.proposal is proposal:
            return first
        # It keeps the first one's tally, so that it counts in the accuracy of the cause that it was aimed at.
        return replace(first, proposal=proposal, reason="duplicate", responses=(), duplicate_of=first.proposal.id)


def top_up_size(candidates: Sequence[Candidate], min_questions: int, budget: int) -> int:
    """How many more proposals should reach `min_questions` at the keep rate so far, within the budget."""
    kept = sum(candidate.kept for candidate in candidates)
    wanted = math.ceil((min_questions - kept) * len(candidates) / kept) if kept else len(candidates)
    return max(0, min(wanted, budget - len(candidates)))


def drop_counts(candidates: Iterable[Candidate]) -> dict[str, int]:
    counts = Counter(candidate.reason for candidate in candidates)
    return {reason: counts[reason] for reason in DROP_REASONS}


def p1_by_cause(candidates: Iterable[Candidate]) -> dict[str, list[Fraction]]:
    """The p1 of every candidate aimed at each cause, kept or not. One that was never voted on has none."""
    p1s = defaultdict(list)
    for candidate in candidates:
        if candidate.tally is not None:
            for cause_id in candidate.proposal.target.cause_ids:
                p1s[cause_id].append(share(candidate.tally, 1))
    return dict(p1s)
