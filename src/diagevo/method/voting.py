"""The majority vote over a question's responses."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from diagevo.tasks.grading.equality import answers_equal
from diagevo.tasks.grading.extraction import extract_answer

Equal = Callable[[str, str], bool]


@dataclass(frozen=True)
class Tally:
    """`votes` holds each distinct answer with its count, most frequent first. `total` is N, the number of responses.

    Where a `labels.rule` has chosen another label, that label stands first, so that `p1` is its share.
    """

    votes: tuple[tuple[str, int], ...]
    total: int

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


# Takes a question and its votes, and returns its label, or None to drop it.
LabelRule = Callable[[str, Tally], str | None]


def share(result: Tally, rank: int) -> Fraction:
    """Return the exact share, out of all responses, of the answer at `rank` (1 is the most frequent)."""
    return Fraction(result.votes[rank - 1][1], result.total) if rank <= len(result.votes) else Fraction(0)


def tally(responses: Sequence[str]) -> Tally:
    """Count the boxed answers of `responses`. Equal answers are one; a response without one only counts in N."""
    if isinstance(responses, str):
        raise TypeError("tally takes a list of responses, not one string")
    return MATH.tally(responses)


def count_votes(answers: Sequence[str | None], equal: Equal) -> Tally:
    spellings = Counter(answer for answer in answers if answer is not None)
    groups: Counter[str] = Counter()
    # Equality is not transitive (25, 25%, 0.25). Grouping in a fixed order makes the responses' order irrelevant.
    for answer, count in sorted(spellings.items(), key=_by_frequency):
        groups[next((known for known in groups if equal(known, answer)), answer)] += count
    return Tally(tuple(sorted(groups.items(), key=_by_frequency)), len(answers))


def labelled_votes(question: str, answers: Sequence[str | None], equal: Equal, rule: LabelRule) -> Tally | None:
    """Count the votes, with the label that `rule` chooses first. Return None if it declines to choose."""
    votes = count_votes(answers, equal)
    if (label := rule(question, votes)) == votes.label:
        return votes
    if label is None:
        return None
    others = [answer for answer in answers if answer is None or not equal(answer, label)]
    return Tally(((label, len(answers) - len(others)), *count_votes(others, equal).votes), len(answers))


def _by_frequency(vote: tuple[str, int]) -> tuple[int, int, str]:
    answer, count = vote
    return -count, len(answer), answer


@dataclass(frozen=True)
class Grader:
    """How answers are found and compared: as mathematics, unless a recipe says otherwise."""

    extract: Callable[[str], str | None]
    equal: Equal

    def tally(self, responses: Sequence[str]) -> Tally:
        return count_votes([self.extract(response) for response in responses], self.equal)

    def agrees(self, response: str, label: str) -> bool:
        answer = self.extract(response)
        return answer is not None and self.equal(answer, label)


MATH = Grader(extract_answer, answers_equal)
