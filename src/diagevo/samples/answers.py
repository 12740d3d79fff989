"""Finds the final answer in a response that does not box it."""

import re
from collections.abc import Sequence

from diagevo.errors import InputError
from diagevo.method.grading.extraction import extract_answer


def answer_patterns(markers: Sequence[str], pattern: str | None) -> list[re.Pattern[str]]:
    """A marker is followed by the answer, up to the end of the line."""
    if not all(marker.strip() for marker in markers):
        raise InputError("--answer-marker is empty.")
    patterns = [_after(marker.strip()) for marker in markers]
    if pattern is not None:
        try:
            patterns.append(re.compile(pattern, re.MULTILINE | re.DOTALL))
        except re.error as error:
            raise InputError(f"--answer-pattern is not a regular expression: {error}.") from None
        if patterns[-1].groups != 1:
            raise InputError("--answer-pattern needs one group for the answer, as in '<answer>(.*?)</answer>'.")
    return patterns


def _after(marker: str) -> re.Pattern[str]:
    # "A:" is neither the end of "DNA:" nor the variable in "a: 3", but "The answer is" may also stand mid-sentence.
    edges = [r"\b" * bool(re.match(r"[A-Za-z0-9]", letter)) for letter in (marker[0], marker[-1])]
    flags = re.IGNORECASE if sum(map(str.isalpha, marker)) > 1 else re.NOFLAG
    # Looking ahead, so that a later marker on the same line is found too.
    return re.compile(rf"{edges[0]}{re.escape(marker)}{edges[1]}(?=[\s:*]{{0,20}}(.{{0,1001}}))", flags)


def marked_answer(response: str, patterns: Sequence[re.Pattern[str]]) -> str | None:
    """What the last match holds, or the box in it."""
    last = max((found for each in patterns for found in each.finditer(response)), key=re.Match.start, default=None)
    text = (last[1] or "").strip() if last else ""
    if re.search(r"\\(?:boxed|fbox)", text):
        return extract_answer(text)
    # Boxed, so that "None" and "..." are no answer here either.
    return extract_answer(f"\\boxed{{{text.rstrip('.').strip('* ').rstrip('.')}}}")
