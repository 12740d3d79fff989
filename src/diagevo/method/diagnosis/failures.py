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
    by_id = {candidate.proposal.id: candidate for candidate in candidates}
    succeeded = {attempt.question_id: attempt.response for attempt in reversed(attempts) if attempt.reward > 0}
    failures = []
    for attempt in attempts:
        if attempt.reward > 0:
            continue
        candidate = by_id[attempt.question_id]
        assert candidate.proposal.question and candidate.tally and candidate.tally.label  # it was kept
        label, success = candidate.tally.label, succeeded.get(attempt.question_id)
        failures.append(
            Failure(
                question_id=attempt.question_id,
                question=candidate.proposal.question,
                pseudo_label=label,
                cause_ids=candidate.proposal.target.cause_ids,
                failed_response=attempt.response,
                agreeing_response=success or next(text for text in candidate.responses if grader.agrees(text, label)),
                agreeing_source="optimization" if success else "construction",
            )
        )
    return failures
