"""The two rewards."""

from collections.abc import Sequence

from diagevo.method.repetition import repetition_shares
from diagevo.method.voting import agrees


def solver_score(response: str, pseudo_label: str) -> float:
    return 1.0 if agrees(response, pseudo_label) else -1.0


def uncertainty(p1: float) -> float:
    return 1 - 2 * abs(p1 - 0.5)


def challenger_scores(batch: Sequence[tuple[str | None, float]], repetition_weight: float) -> list[float]:
    """r = max(0, r_unc - lambda * r_rep) for each (question, p1) of a global batch; 0 where the question is None."""
    # A malformed output counts in B and resembles nothing, so a lone valid question is not its whole batch.
    shares = repetition_shares([question or "" for question, _ in batch])
    return [
        0.0 if question is None else max(0.0, uncertainty(p1) - repetition_weight * share)
        for (question, p1), share in zip(batch, shares, strict=True)
    ]
