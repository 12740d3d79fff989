"""Steps 3 and 4 as the paper has them: the solver votes N times on each question, and the filter keeps some.

`early_stopping` reaches the same curriculum with fewer responses.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice

from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.protocols import Completion
from diagevo.method.questions import duplicate_key
from diagevo.method.voting import MATH, Grader, LabelRule, Tally, labelled_votes

Request = tuple[str, int]  # a question, and the number of one of its N responses
Solve = Callable[[list[Request]], list[Completion]]
# Takes a question and its votes, and returns the reason to drop it, or None.
FilterRule = Callable[[str, Tally], str | None]
# Takes a well-formed proposal, and returns the reason to drop it without a vote, or None.
Screen = Callable[[Proposal], str | None]
# Takes pairs of a question and its pseudo-label, and returns for each the reason to drop it, or None.
Verify = Callable[[list[tuple[str, str]]], Sequence[str | None]]


@dataclass(eq=False)
class Ballot:
    """The vote on one question. Proposals that repeat the question share it."""

    question: str
    responses: list[str] = field(default_factory=list)
    answers: list[str | None] = field(default_factory=list)
    too_long: bool = False
    counted: int = 0  # how many of the responses `tally` has
    tally: Tally | None = None
    first: Proposal | None = None  # the first that was judged; the others are its duplicates

    def add(self, responses: Iterable[Completion], grader: Grader) -> None:
        for response in responses:
            self.too_long |= response.finish == "prompt_too_long"
            self.responses.append(response.text)
            self.answers.append(grader.extract(response.text))


@dataclass
class Pool:
    """Turns proposals into candidates, each with its votes and the reason why it is kept or dropped."""

    solve: Solve
    filter_rule: FilterRule
    votes: int
    screen: Screen = lambda proposal: None
    grader: Grader = MATH
    verify: Verify | None = None
    label_rule: LabelRule = lambda question, tally: tally.label

    def __post_init__(self) -> None:
        self.candidates: list[Candidate] = []
        self._screened = cache(self.screen)
        self._ballots: dict[str, Ballot] = {}

    def add(self, proposals: Sequence[Proposal]) -> None:
        self._vote(proposals)
        self.candidates += self._verified([self._judge(proposal) for proposal in proposals])

    def _vote(self, proposals: Sequence[Proposal]) -> None:
        ballots = [ballot for ballot in dict.fromkeys(map(self._ballot, proposals)) if ballot and not ballot.responses]
        responses = iter(self.solve([(ballot.question, number) for ballot in ballots for number in range(self.votes)]))
        for ballot in ballots:
            ballot.add(islice(responses, self.votes), self.grader)
            self._count(ballot, self.votes)

    def _count(self, ballot: Ballot, size: int) -> None:
        if not ballot.too_long:
            ballot.counted = size
            ballot.tally = labelled_votes(ballot.question, ballot.answers[:size], self.grader.equal, self.label_rule)

    def _key(self, proposal: Proposal) -> str:
        """Return what the proposal shares with its duplicates, or "" if it is dropped without a vote."""
        return "" if proposal.question is None or self._screened(proposal) else duplicate_key(proposal.question)

    def _ballot(self, proposal: Proposal) -> Ballot | None:
        key = self._key(proposal)
        return self._ballots.setdefault(key, Ballot(proposal.question or "")) if key else None

    def _judge(self, proposal: Proposal) -> Candidate:
        if (ballot := self._ballot(proposal)) is None:
            return Candidate(proposal, (proposal.question and self._screened(proposal)) or "malformed")
        ballot.first = ballot.first or proposal
        if ballot.first is not proposal:  # it keeps the tally, which counts for the causes that it targets
            return Candidate(proposal, "duplicate", ballot.tally, duplicate_of=ballot.first.id)
        if ballot.too_long:
            return Candidate(proposal, "too_long")
        if ballot.tally is None:
            reason = "no_label"
        else:  # a user's filter may pass a question that nobody answered
            reason = self.filter_rule(ballot.question, ballot.tally) or ("kept" if ballot.tally.label else "no_answer")
        return Candidate(proposal, reason, ballot.tally, tuple(ballot.responses[: ballot.counted]))

    def _verified(self, judged: list[Candidate]) -> list[Candidate]:
        if self.verify:
            kept = {
                place: (each.proposal.question or "", each.tally.label or "")
                for place, each in enumerate(judged)
                if each.kept and each.tally
            }
            for place, reason in zip(kept, self.verify(list(kept.values())), strict=True):
                judged[place] = replace(judged[place], reason=reason or "kept")
        return judged
