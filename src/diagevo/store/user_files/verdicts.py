"""A log's own verdicts on its responses: marks, scores, or users' thumbs."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from diagevo.base.errors import InputError, OptionError
from diagevo.store.user_files.rows import Row, as_list

# The first that a file has is used.
VERDICTS = (
    *("correct", "is_correct", "verdict", "passed", "success", "thumbs", "thumb", "thumbs_up", "helpful", "score"),
    *("scores", "verdicts", "reward", "rewards", "rating", "feedback", "user_feedback"),
)
_GOOD = "true yes y correct right c pass passed success ok up good positive like liked helpful \N{THUMBS UP SIGN}"
_BAD = "false no n incorrect wrong i fail failed failure down bad negative dislike disliked unhelpful not_helpful"
_WORDS = dict.fromkeys(_GOOD.split(), True) | dict.fromkeys([*_BAD.split(), "\N{THUMBS DOWN SIGN}"], False)
_UNRATED = ("", "none", "null", "nan", "na", "n/a", "unrated")
_DECORATION = re.compile(r"^:?thumbs?[\s_-]*|:$|[\ufe0f\U0001f3fb-\U0001f3ff]")  # also an emoji's skin tone


@dataclass(frozen=True)
class Verdicts:
    column: str
    pass_score: float = 1  # a lower score is a failure

    @classmethod
    def found_in(cls, rows: Iterable[Row], source: object, column: str, pass_score: float | None) -> "Verdicts":
        """Check every cell. Without a `pass_score`, the best score must be 1, so that it is clear what is right."""
        scores = {value for row in rows for value in _values(row, column) if isinstance(value, float)}
        is_clear = scores <= {0, -1} or (max(scores) == 1 and scores != {-1, 0, 1})  # where 0 may be neutral
        if pass_score is None and not is_clear:
            raise OptionError(
                f"{source}: {column!r} runs from {min(scores):g} to {max(scores):g}, so it is not clear which "
                "responses failed. Give the lowest score that is no failure",
                "pass_score",
            )
        return cls(column, 1 if pass_score is None else pass_score)

    def of(self, row: Row, responses: int) -> list[bool | None]:
        """Return whether each of the row's responses is right. None is unrated."""
        values = _values(row, self.column) if self.column in row.cells else [None] * responses
        if len(values) != responses:
            raise InputError(f"{row.place}: {self.column!r} has {len(values)} verdicts for {responses} responses.")
        return [value >= self.pass_score if isinstance(value, float) else value for value in values]


def _values(row: Row, column: str) -> list[bool | float | None]:
    cell = row.cells.get(column)
    items = as_list(cell)
    return [_value(each, row, column) for each in ([cell] if items is None else items)]


def _value(cell: Any, row: Row, column: str) -> bool | float | None:
    text = _DECORATION.sub("", str(cell).strip().casefold()).replace(" ", "_")
    if text in _WORDS or text in _UNRATED:
        return _WORDS.get(text)
    try:
        if math.isfinite(score := float(text.replace(",", ".") if row.may_have_decimal_commas else text)):
            return score
    except ValueError:
        pass
    raise InputError(
        f"{row.place}: {column!r} is {str(cell)[:60]!r}, which is no verdict. Write true, false, up, down or a score."
    )
