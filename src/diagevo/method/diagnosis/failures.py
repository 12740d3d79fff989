"""Pairs each failed optimization response with one that agrees with the pseudo-label."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from diagevo.method.candidates import Candidate
from diagevo.method.records import Failure
from diagevo.method.voting import MATH, Grader


@dataclass(frozen=True)
class Attempt:
    """An optimization response, as the trainer sampled and rewarded it."""

    question_id: str
    update: int
    response: str
    reward: float


def collect_failures(
    attempts: Sequence[Attempt], candidates: Iterable[Candidate], grader: Grader = MATH
) -> list[Failure]:
    """Return the attempts that miss their question's label, whatever reward they were given."""
    kept = {each.proposal.id: each for each in candidates if each.kept}
    labels = {name: each.tally.label or "" for name, each in kept.items() if each.tally}
    missed, succeeded = [], dict[str, str]()
    for attempt in attempts:
        if grader.agrees(attempt.response, labels[attempt.question_id]):
            succeeded.setdefault(attempt.question_id, attempt.response)
        else:
            missed.append(attempt)

    def failure(attempt: Attempt) -> Failure:
        candidate, label = kept[attempt.question_id], labels[attempt.question_id]
        asked = attempt.question_id, candidate.proposal.question or "", label, candidate.proposal.target.cause_ids
        if success := succeeded.get(attempt.question_id):
            return Failure(*asked, attempt.response, success, "optimization")
        if vote := next((text for text in candidate.responses if grader.agrees(text, label)), None):
            return Failure(*asked, attempt.response, vote, "construction")
        return Failure(*asked, attempt.response, f"(No response was right.) The answer is \\boxed{{{label}}}.", "label")

    return [failure(attempt) for attempt in missed]
