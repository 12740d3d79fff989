"""The double-confidence filter."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from diagevo.method.records import exact
from diagevo.method.settings import Settings, Share
from diagevo.method.voting import Tally, share

VoteReason = Literal["no_answer", "too_hard", "too_easy", "ambiguous"]


class Filter(Settings):
    p_low: Share = 0.25
    """A question is too hard when p1, the share of its most frequent answer, is below this."""
    p_high: Share = 0.75
    """A question is too easy when p1 is above this."""
    tau: Annotated[float, Field(ge=1)] = 1.6
    """A question is ambiguous when p1 is below tau times the share of the second answer."""

    @model_validator(mode="after")
    def _is_a_window(self) -> Self:
        if self.p_low > self.p_high:
            raise ValueError(f"p_low ({self.p_low}) is above p_high ({self.p_high})")
        return self

    def rejection(self, result: Tally) -> VoteReason | None:
        """Return why a candidate is dropped, or None if p_low <= p1 <= p_high and p1 >= tau * p2, compared exactly."""
        p1, p2 = share(result, 1), share(result, 2)
        if result.label is None:
            return "no_answer"
        if p1 < exact(self.p_low):
            return "too_hard"
        if p1 > exact(self.p_high):
            return "too_easy"
        # Any other label need not be the most frequent answer, so it need not lead the next one.
        if result.by_majority and p1 < exact(self.tau) * p2:
            return "ambiguous"
        return None

    def is_reachable(self, votes: int) -> bool:
        """Return whether any outcome of that many votes passes."""
        return any(self.rejection(Tally((("", count),), votes)) is None for count in range(1, votes + 1))
