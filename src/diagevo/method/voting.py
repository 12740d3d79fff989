"""The majority vote over a question's responses."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from diagevo.method.problem import Problem
from diagevo.method.protocols import Task

Equal = Callable[[str, str], bool]
PASSES, FAILS = "(passes the check)", "(fails the check)"  # the two votes on a problem that a checker decides


@dataclass(frozen=True)
class Tally:
    """`votes` holds each distinct answer with its count, most frequent first. `total` is N, the number of responses.

    Where the label is not left to the majority, it stands first, so that `p1` is its share, and `by_majority` is false.
    """

    votes: tuple[tuple[str, int], ...]
    total: int
    by_majority: bool = field(default=True, kw_only=True, compare=False, repr=False)

    @property
    def label(self) -> str | None:
        """The most frequent answer, or None when no response has one."""
        return self.votes[0][0] if self.votes else None

    @property
    def p1(self) -> float:
        return float(share(self, 1))

    @property
    def p2(self) -> float:
        return float(share(self, 2))


def share(result: Tally, rank: int) -> Fraction:
    """Return the exact share, out of all responses, of the answer at `rank` (1 is the most frequent)."""
    return Fraction(result.votes[rank - 1][1], result.total) if rank <= len(result.votes) else Fraction(0)


def vote_of(task: Task, problem: Problem, response: str) -> str | None:
    """Return the answer that a response votes for, or None if it has none."""
    if task.checks(problem):
        return PASSES if task.is_right(problem, response) else FAILS
    return task.extract_answer(response)


def count_votes(answers: Sequence[str | None], equal: Equal) -> Tally:
    spellings = Counter(answer for answer in answers if answer is not None)
    groups: Counter[str] = Counter()
    # Equality is not transitive (25, 25%, 0.25). Grouping in a fixed order makes the responses' order irrelevant.
    for answer, count in sorted(spellings.items(), key=_by_frequency):
        groups[next((known for known in groups if equal(known, answer)), answer)] += count
    return Tally(tuple(sorted(groups.items(), key=_by_frequency)), len(answers))


def is_among(answer: str | None, labels: Sequence[str | None], equal: Equal) -> bool:
    return answer is not None and any(label is not None and equal(answer, label) for label in labels)


def labelled_votes(task: Task, problem: Problem, answers: Sequence[str | None]) -> Tally | None:
    """Count votes for answers, with the problem's label first. Return None if the task declines to choose one."""
    votes = count_votes(answers, task.answers_equal)
    if problem.answer is None and task.labels_by_majority:
        return votes
    label = problem.answer or task.choose_label(problem, votes)
    labels = problem.right_answers if problem.answer else [label]
    if labels == [votes.label]:
        return replace(votes, by_majority=False)
    if label is None:
        return None
    others = [answer for answer in answers if not is_among(answer, labels, task.answers_equal)]
    dissent = count_votes(others, task.answers_equal).votes
    return Tally(((label, len(answers) - len(others)), *dissent), len(answers), by_majority=False)


def checked_votes(answers: Sequence[str | None]) -> Tally:
    return Tally(((PASSES, answers.count(PASSES)), (FAILS, answers.count(FAILS))), len(answers), by_majority=False)


def with_label(problem: Problem, tally: Tally) -> Problem:
    """Return the problem with the label of its vote. A checker gives none."""
    return problem if tally.label == PASSES else replace(problem, answer=tally.label)


def _by_frequency(vote: tuple[str, int]) -> tuple[int, int, str]:
    answer, count = vote
    return -count, len(answer), answer
