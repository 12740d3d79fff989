"""Votes on a round's proposals, sampling only responses that can change the curriculum or a cause's accuracy."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.early_stopping import is_hopeless
from diagevo.method.filtering import Filter
from diagevo.method.protocols import Completion
from diagevo.method.questions import duplicate_key
from diagevo.method.records import exact
from diagevo.method.verification import CheckReason
from diagevo.method.voting import MATH, Grader, Tally, count_votes

# Takes (question, which of its N responses), and returns that response.
Solve = Callable[[list[tuple[str, int]]], list[Completion]]
# Takes (question, pseudo-label), and returns why it is dropped, or None.
Verify = Callable[[list[tuple[str, str]]], list[CheckReason | None]]

_SMALLEST_PORTION, _MOST_PORTIONS = 8, 32  # small batches use a model badly


@dataclass
class _Ballot:
    first: Proposal
    responses: list[str] = field(default_factory=list)
    answers: list[str | None] = field(default_factory=list)
    tally: Tally | None = None
    too_long: bool = False


class Pool:
    def __init__(
        self,
        solve: Solve,
        rule: Filter,
        votes: int,
        example_questions: Iterable[str],
        stop_early: bool = True,
        grader: Grader = MATH,
        verify: Verify | None = None,
    ) -> None:
        self.candidates: list[Candidate] = []
        self._solve, self._rule, self._votes = solve, rule, votes
        self._grader, self._verify = grader, verify
        self._examples = {duplicate_key(question) for question in example_questions}
        self._ballots: dict[str, _Ballot] = {}
        # The fewest responses that can show a question to be too easy, or too hard.
        earliest = min(
            votes, math.floor(exact(rule.p_high) * votes) + 1, votes - math.ceil(exact(rule.p_low) * votes) + 1
        )
        self._pauses = sorted({earliest, (earliest + votes + 1) // 2, votes}) if stop_early else [votes]

    @property
    def kept(self) -> int:
        return sum(candidate.kept for candidate in self.candidates)

    def add_until_full(self, proposals: Sequence[Proposal], full: int, per_cause: int | None = None) -> None:
        """Once `full` are kept, only targeted proposals are voted on: all, or until their causes have `per_cause`."""
        done = 0
        while done < len(proposals) and (missing := full - self.kept) > 0:
            likely_needed = math.floor(0.9 * missing * (done + 1) / (self.kept + 1))
            size = max(missing, likely_needed, _SMALLEST_PORTION, len(proposals) // _MOST_PORTIONS)
            self.add(proposals[done : done + size])
            done += size
        self._add_surplus(proposals[done:], per_cause or math.inf)

    def add(self, proposals: Sequence[Proposal]) -> None:
        self._vote(proposals)
        judged = list(map(self._judge, proposals))
        if self._verify:
            kept = {
                place: (c.proposal.question or "", c.tally.label or "")
                for place, c in enumerate(judged)
                if c.kept and c.tally
            }
            for place, reason in zip(kept, self._verify(list(kept.values())), strict=True):
                judged[place] = replace(judged[place], reason=reason or "kept")
        self.candidates += judged

    def _add_surplus(self, proposals: Sequence[Proposal], per_cause: float) -> None:
        measured = Counter(cause for c in self.candidates if c.tally for cause in c.proposal.target.cause_ids)
        wanted: dict[str, Proposal] = {}
        for proposal in filter(self._key, proposals):
            if any(measured[cause] < per_cause for cause in proposal.target.cause_ids):
                measured.update(proposal.target.cause_ids)
                wanted[proposal.id] = proposal
        self._vote(list(wanted.values()))
        for proposal in proposals:
            is_judged = proposal.id in wanted or not self._key(proposal)
            candidate = self._judge(proposal) if is_judged else Candidate(proposal, "surplus")
            self.candidates.append(replace(candidate, reason="surplus") if candidate.kept else candidate)

    def _key(self, proposal: Proposal) -> str:
        """Empty for a proposal that is never voted on."""
        key = duplicate_key(proposal.question or "")
        return "" if key in self._examples else key

    def _vote(self, proposals: Sequence[Proposal]) -> None:
        # An aimed question gets all N: a vote that stopped because of what it showed would bias its cause's accuracy.
        needs_all: dict[str, bool] = {}
        for proposal in proposals:
            if key := self._key(proposal):
                self._ballots.setdefault(key, _Ballot(proposal))
                needs_all[key] = needs_all.get(key, False) or bool(proposal.target.cause_ids)
        for pause in self._pauses:
            wanted = [
                (ballot, index)
                for key, aimed in needs_all.items()
                if not (ballot := self._ballots[key]).too_long and (aimed or not self._is_settled(ballot))
                for index in range(len(ballot.responses), self._votes if aimed else pause)
            ]
            responses = (
                self._solve([(ballot.first.question or "", index) for ballot, index in wanted]) if wanted else []
            )
            for (ballot, _), response in zip(wanted, responses, strict=True):
                ballot.too_long |= response.finish == "prompt_too_long"
                ballot.responses.append(response.text)
                ballot.answers.append(self._grader.extract(response.text))
            for ballot in {id(ballot): ballot for ballot, _ in wanted}.values():
                ballot.tally = count_votes(ballot.answers, self._grader.equal)

    def _is_settled(self, ballot: _Ballot) -> bool:
        if len(ballot.answers) == self._votes:
            return True
        return bool(ballot.answers) and is_hopeless(self._rule, ballot.answers, self._votes, self._grader.equal)

    def _judge(self, proposal: Proposal) -> Candidate:
        if not self._key(proposal):
            return Candidate(proposal, "malformed" if proposal.question is None else "copied_example")
        ballot = self._ballots[self._key(proposal)]
        result = None if ballot.too_long else ballot.tally
        if ballot.first is not proposal:  # with the tally, so that it counts for the cause that it was aimed at
            return Candidate(proposal, "duplicate", result, duplicate_of=ballot.first.id)
        if result is None:
            return Candidate(proposal, "too_long")
        return Candidate(proposal, self._rule.rejection(result) or "kept", result, tuple(ballot.responses))
