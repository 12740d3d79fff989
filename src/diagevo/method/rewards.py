"""The challenger's reward."""

from collections.abc import Sequence

from diagevo.method.repetition import repetition_shares
from diagevo.method.voting import Tally


def uncertainty(p1: float) -> float:
    return 1 - 2 * abs(p1 - 0.5)


def challenger_scores(questions: Sequence[str | None], tallies: Sequence[Tally | None], weight: float) -> list[float]:
    """Return max(0, r_unc - lambda * r_rep) for each question of a global batch, and 0 for a malformed one."""
    # A malformed output counts in B and resembles nothing, so a lone valid question is not its whole batch.
    shares = repetition_shares([question or "" for question in questions])
    return [
        max(0.0, uncertainty(tally.p1) - weight * share) if tally else 0.0
        for tally, share in zip(tallies, shares, strict=True)
    ]
