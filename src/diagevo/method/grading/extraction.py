"""Finds the final answer in a response."""

import re
from collections.abc import Sequence

from diagevo.method.grading.spelling import MAX_CHARACTERS, compact, respell
from diagevo.method.grading.syntax import group_end

_BOX = re.compile(
    r"\\(?:boxed|fbox)(?![a-zA-Z])\s{0,20}(?:(\{)|(-?\d+(?:[.,/]\d+)*|\\?[a-zA-Z]+)(?=[\s.]*(?:\$|\\[)\]]|\Z)))?"
)
_MATH_MODE = r"(?:\s|\$|\\[()\[\],; ]|\\q?quad)*"
# This stands between the boxes of one answer in parts: "\boxed{2} or x = \boxed{3}".
_SEPARATOR = re.compile(
    rf"{_MATH_MODE}(?:,{_MATH_MODE})?(?:,|and|or|\\text\{{\s*(?:and|or)\s*\}}){_MATH_MODE}(?P<name>\w+\s*=\s*)?"
)
_NAME_BEFORE = re.compile(r"\b\w+\s*=\s*\Z")
_MAX_SEPARATOR_CHARACTERS, _MAX_PARTS = 60, 50
# GSM8K has these two conventions. A number must follow, because "####" also starts a heading.
_CLOSING_LINE = re.compile(r"(?:A:|####)\s*([-$€£]{0,2}\.?\d(?![.):] ).{0,80})")
_NO_ANSWER = {"", "none", "null", "n/a", "?", ".", "\\dots"}


def extract_answer(response: str) -> str | None:
    r"""Return the content of the response's last `\boxed{}`.

    Boxes that only "and", "or" or a comma separates from the last one form a list with it. A response without any box
    may end in a line such as `#### 18` or `A: 18`. The result is None when there is no answer, or when the last box is
    cut off or says nothing (empty, "None", "...").
    """
    answer = final_box(response)
    if answer is None and not _BOX.search(response):
        line = _CLOSING_LINE.fullmatch(response.rstrip().rpartition("\n")[2].strip())
        return line[1] if line else None
    return None if answer is None or _says_nothing(answer) else answer


def answer_pattern(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern, re.MULTILINE | re.DOTALL)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if compiled.groups != 1:
        raise ValueError("needs one group for the answer, as in '<answer>(.*?)</answer>'")
    return compiled


def marked_answer(response: str, patterns: Sequence[re.Pattern[str]]) -> str | None:
    """Return what the last match of the patterns holds, or the content of the box in it."""
    last = max((found for each in patterns for found in each.finditer(response)), key=re.Match.start, default=None)
    text = (last[1] or "").strip() if last else ""
    if re.search(r"\\(?:boxed|fbox)", text):
        return extract_answer(text)
    text = text.rstrip(".").strip("* ").rstrip(".")
    return None if _says_nothing(text) else text


def final_box(response: str) -> str | None:
    """Return what the last box holds, together with the boxes that are joined to it."""
    parts: list[tuple[str, str]] = []
    following = len(response)
    for box in reversed(list(_BOX.finditer(response))[-_MAX_PARTS:]):
        if (found := _content(box)) is None:
            break
        content, end = found
        is_near = 0 <= following - end <= _MAX_SEPARATOR_CHARACTERS
        if parts and not (is_near and _SEPARATOR.fullmatch(response, end, following)):
            break
        name = _NAME_BEFORE.search(response[max(0, box.start() - _MAX_SEPARATOR_CHARACTERS) : box.start()])
        parts.insert(0, (name[0] if name else "", content))
        following = box.start()
    if len({name.rstrip("= ") for name, _ in parts}) > 1 and all(name for name, _ in parts):
        return ", ".join(name + content for name, content in parts)  # x and y must not swap
    return ", ".join(dict.fromkeys(content for _, content in parts)) if parts else None


def _content(box: re.Match[str]) -> tuple[str, int] | None:
    """Return what the box holds, and where it ends."""
    if box[2]:  # \boxed 5
        return box[2], box.end()
    end = group_end(box.string, box.end()) if box[1] else None
    return None if end is None else (box.string[box.end() : end].strip(), end + 1)


def _says_nothing(answer: str) -> bool:
    return len(answer) <= MAX_CHARACTERS and compact(respell(answer)).casefold() in _NO_ANSWER
