"""The two rewards."""

from collections.abc import Sequence

from diagevo.method.records import RewardKind
from diagevo.method.repetition import repetition_shares
from diagevo.method.voting import MATH, Grader


def solver_score(response: str, pseudo_label: str, grader: Grader = MATH) -> float:
    return 1.0 if grader.agrees(response, pseudo_label) else -1.0


def uncertainty(p1: float) -> float:
    return 1 - 2 * abs(p1 - 0.5)


def challenger_scores(
    batch: Sequence[tuple[str | None, float]], repetition_weight: float, kind: RewardKind = "diagevo"
) -> list[float]:
    """r = max(0, r_unc - lambda * r_rep) for each (question, p1) of a global batch; 0 where the question is None.

    R-Zero's is min(p1, 1 - p1) - lambda * r_rep, without a floor, and -1 where the question is None.
    """
    # A malformed output counts in B and resembles nothing, so a lone valid question is not its whole batch.
    shares = repetition_shares([question or "" for question, _ in batch])
    if kind == "r_zero":
        return [
            -1.0 if question is None else uncertainty(p1) / 2 - repetition_weight * share
            for (question, p1), share in zip(batch, shares, strict=True)
        ]
    return [
        0.0 if question is None else max(0.0, uncertainty(p1) - repetition_weight * share)
        for (question, p1), share in zip(batch, shares, strict=True)
    ]
