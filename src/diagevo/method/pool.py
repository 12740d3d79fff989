"""Steps 3 and 4 as the paper has them: the solver votes N times on each question, and the filter keeps some.

`early_stopping` reaches the same curriculum with fewer responses.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice

from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.problem import Problem
from diagevo.method.protocols import Completion, Task
from diagevo.method.questions import problem_key
from diagevo.method.voting import Tally, checked_votes, labelled_votes, vote_of

Request = tuple[Problem, int]  # with the number of one of its N responses
Solve = Callable[[list[Request]], list[Completion]]
# Takes a question and its votes, and returns the reason to drop it, or None.
FilterRule = Callable[[str, Tally], str | None]
# Takes a well-formed proposal, and returns the reason to drop it without a vote, or None.
Screen = Callable[[Proposal], str | None]
# Takes the problems that passed the filter and their labels, and returns for each the reason to drop it, or None.
Verify = Callable[[list[Problem], list[str | None]], Sequence[str | None]]


@dataclass(eq=False)
class Ballot:
    """The vote on one problem. Proposals that repeat the problem share it."""

    problem: Problem
    responses: list[str] = field(default_factory=list)
    answers: list[str | None] = field(default_factory=list)
    too_long: bool = False
    counted: int = 0  # how many of the responses `tally` has
    tally: Tally | None = None
    first: Proposal | None = None  # the first that was judged; the others are its duplicates

    def add(self, responses: Iterable[Completion], task: Task) -> None:
        for response in responses:
            self.too_long |= response.finish == "prompt_too_long"
            self.responses.append(response.text)
            self.answers.append(vote_of(task, self.problem, response.text))


@dataclass
class Pool:
    """Turns proposals into candidates, each with its votes and the reason why it is kept or dropped."""

    task: Task
    solve: Solve
    filter_rule: FilterRule
    votes: int
    screen: Screen = lambda proposal: None
    checks: Sequence[Verify] = ()  # each sees what the earlier ones have left
    can_be_taught: Callable[[Problem, Tally], bool] = lambda problem, tally: False  # then it is never too hard

    def __post_init__(self) -> None:
        self.candidates: list[Candidate] = []
        self._screened = cache(self.screen)
        self._ballots: dict[str, Ballot] = {}

    def add(self, proposals: Sequence[Proposal]) -> None:
        self._vote(proposals)
        self.candidates += self._verified([self._judge(proposal) for proposal in proposals])

    def _vote(self, proposals: Sequence[Proposal]) -> None:
        ballots = [ballot for ballot in dict.fromkeys(map(self._ballot, proposals)) if ballot and not ballot.responses]
        responses = iter(self.solve([(ballot.problem, number) for ballot in ballots for number in range(self.votes)]))
        for ballot in ballots:
            ballot.add(islice(responses, self.votes), self.task)
            self._count(ballot, self.votes)

    def _count(self, ballot: Ballot, size: int) -> None:
        if not ballot.too_long:
            ballot.counted = size
            if self.task.checks(ballot.problem):
                ballot.tally = checked_votes(ballot.answers[:size])
            else:
                ballot.tally = labelled_votes(self.task, ballot.problem, ballot.answers[:size])

    def _ballot(self, proposal: Proposal) -> Ballot | None:
        """Return the ballot that the proposal shares with its duplicates, or None if it is dropped without a vote."""
        if proposal.problem is None or self._screened(proposal):
            return None
        return self._ballots.setdefault(problem_key(self.task, proposal.problem), Ballot(proposal.problem))

    def _judge(self, proposal: Proposal) -> Candidate:
        ballot = self._ballot(proposal)
        if ballot is None:
            return Candidate(proposal, (proposal.problem and self._screened(proposal)) or "malformed")
        ballot.first = ballot.first or proposal
        if ballot.first is not proposal:  # it keeps the tally, which counts for the causes that it targets
            return Candidate(proposal, "duplicate", ballot.tally, duplicate_of=ballot.first.id)
        if ballot.too_long:
            return Candidate(proposal, "too_long")
        reason = fate_of(ballot.problem, ballot.tally, self.filter_rule)
        if reason == "too_hard" and ballot.tally and self.can_be_taught(ballot.problem, ballot.tally):
            reason = "kept"
        return Candidate(proposal, reason, ballot.tally, tuple(ballot.responses[: ballot.counted]))

    def _verified(self, judged: list[Candidate]) -> list[Candidate]:
        for check in self.checks:
            kept = {
                place: each.proposal.problem for place, each in enumerate(judged) if each.kept and each.proposal.problem
            }
            # The solver is no judge of an answer that came with its problem.
            labels = [None if problem.answer else judged[place].labelled.answer for place, problem in kept.items()]
            for place, reason in zip(kept, check(list(kept.values()), labels), strict=True):
                judged[place] = replace(judged[place], reason=reason or "kept")
        return judged


def fate_of(problem: Problem, tally: Tally | None, filter_rule: FilterRule) -> str:
    """Return "kept", or why a problem with these votes is dropped."""
    if tally is None:
        return "no_label"
    reason = filter_rule(problem.question, tally)
    if reason:
        return reason
    return "kept" if tally.label else "no_answer"  # a user's filter may pass a question that nobody answered
