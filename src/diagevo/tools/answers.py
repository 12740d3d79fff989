"""The flags that say where the answer is in a response that does not box it."""

import re
from collections.abc import Sequence

from diagevo.base.errors import InputError
from diagevo.method.grading.extraction import answer_pattern


def answer_patterns(markers: Sequence[str], pattern: str | None) -> list[re.Pattern[str]]:
    """A marker is followed by the answer, up to the end of the line."""
    if not all(marker.strip() for marker in markers):
        raise InputError("--answer-marker is empty.")
    patterns = [_after(marker.strip()) for marker in markers]
    if pattern is not None:
        try:
            patterns.append(answer_pattern(pattern))
        except ValueError as error:
            raise InputError(f"--answer-pattern: {error}.") from None
    return patterns


def _after(marker: str) -> re.Pattern[str]:
    # "A:" is neither the end of "DNA:" nor the variable in "a: 3", but "The answer is" may also stand mid-sentence.
    edges = [r"\b" * bool(re.match(r"[A-Za-z0-9]", letter)) for letter in (marker[0], marker[-1])]
    flags = re.IGNORECASE if sum(map(str.isalpha, marker)) > 1 else re.NOFLAG
    # Looking ahead, so that a later marker on the same line is found too.
    return re.compile(rf"{edges[0]}{re.escape(marker)}{edges[1]}(?=[\s:*]{{0,20}}(.{{0,1001}}))", flags)
