"""Finds the final answer in a response."""

import re
from collections.abc import Sequence
from functools import partial

from diagevo.tasks.grading.spelling import AND, MAX_CHARACTERS, OR, compact, respell
from diagevo.tasks.grading.syntax import group_end
from diagevo.tasks.grading.turns import first_answer, own_turn

_BOX = re.compile(
    r"\\(?:boxed|fbox)(?![a-zA-Z])\s{0,20}(?:(\{)|(-?\d+(?:[.,/]\d+)*|\\?[a-zA-Z]+)(?=[\s.]*(?:\$|\\[)\]]|\Z)))?"
)
_MARKUP = r"(?:\s|\$|\*\*|\\[()\[\],; ]|\\q?quad)*+"
_NAME = r"\\?\w+(?:\{\w+\})?\s*=\s*"
_CONNECTIVE = rf"(?:and|or|{OR}|{AND}|[oye])"
# This stands between the boxes of one answer in parts: "\boxed{2} or x = \boxed{3}".
_SEPARATOR = re.compile(
    rf"{_MARKUP}(?:[,;]{_MARKUP})??(?:[,;\N{{FULLWIDTH COMMA}}、]|{_CONNECTIVE}|\\text\{{,?\s*{_CONNECTIVE}\s*\}})"
    rf"{_MARKUP}(?:{_NAME}{_MARKUP})?"
)
# The parts may also be the items of a list, if the items hold nothing else.
_BULLET = rf"\n[ \t]*(?:[-*•] |\d\d?[.)] |\(\w\) |\\item ){_MARKUP}(?:{_NAME}{_MARKUP})?"
_ITEM_START = re.compile(rf"{_BULLET}\Z")
_NEXT_ITEM = re.compile(rf"[\s$*\\)\].,;]*?(?:and|or)?\s*?{_BULLET}")
_UNIT_AFTER = re.compile(r"(?:\$|\\\))?\s*(?:\\text\{[^{}]+\}|\^\{?\\circ\}?|\\?%|°|[a-z]+\b)")
_NAME_BEFORE = re.compile(rf"(?<![\\\w]){_NAME}\Z")
_MAX_SEPARATOR_CHARACTERS, _MAX_PARTS = 60, 50
# GSM8K has these two conventions. A number must follow, because "####" also starts a heading.
_CLOSING_LINE = re.compile(r"(?:A:|####)\s*([-$€£]{0,2}\.?\d(?![.):] ).{0,80})")
_NO_ANSWER = {"", "none", "null", "n/a", "?", ".", "\\dots"}


def extract_answer(response: str) -> str | None:
    r"""Return the content of the last `\boxed{}` of the model's own turn, outside of its reasoning.

    Boxes that are listed with the last one, by "and", "or", commas or bullets, form a list with it. A response without
    any box may end in a line such as `#### 18` or `A: 18`. The result is None when there is no answer, or when the last
    box is cut off or says nothing (empty, "None", "...").
    """
    return first_answer(own_turn(response)[0], stated_answer)


def stated_answer(response: str) -> str | None:
    """Do as `extract_answer` does, on all of the text."""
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
    turn, ending = own_turn(response)
    find = partial(_last_marked, patterns=patterns)
    return first_answer(turn, find) or (find(turn + ending) if ending else None)  # a pattern may name that token


def _last_marked(response: str, patterns: Sequence[re.Pattern[str]]) -> str | None:
    last = max((found for each in patterns for found in each.finditer(response)), key=re.Match.start, default=None)
    text = own_turn(last[1] or "")[0].strip() if last else ""
    if re.search(r"\\(?:boxed|fbox)", text):
        return stated_answer(text)
    # Stars at the end are Markdown's only if the line has opened them. The one of A* belongs to the answer.
    before = response[: last.start(1)].rpartition("\n")[2] if last else ""
    answer = text.lstrip("* ")
    opening = before.removeprefix("* ") + text.removesuffix(answer)
    text = answer.rstrip("*. " if len(re.findall(r"\*+", opening)) % 2 else ". ")
    return None if _says_nothing(text) else text


def final_box(response: str) -> str | None:
    """Return what the last box holds, together with the boxes that are joined to it."""
    parts: list[tuple[str, str]] = []
    following = following_end = len(response)
    for box in reversed(list(_BOX.finditer(response))[-_MAX_PARTS:]):
        if (found := _content(box)) is None:
            break
        content, end = found
        before = "\n" * (box.start() < _MAX_SEPARATOR_CHARACTERS)
        before += response[max(0, box.start() - _MAX_SEPARATOR_CHARACTERS) : box.start()]
        if parts and not _joins(before, response[end:following], response[following_end : following_end + 30]):
            break
        name = _NAME_BEFORE.search(before) if "=" in before else None
        parts.insert(0, (name[0] if name else "", content))
        following, following_end = box.start(), end
    if len({name.rstrip("= ") for name, _ in parts}) > 1 and all(name for name, _ in parts):
        return ", ".join(name + content for name, content in parts)  # x and y must not swap
    return ", ".join(dict.fromkeys(content for _, content in parts)) if parts else None


def _joins(before: str, between: str, after: str) -> bool:
    """Return whether the text around two boxes lists them as one answer."""
    if not 0 < len(between) <= _MAX_SEPARATOR_CHARACTERS:
        return False
    if _SEPARATOR.fullmatch(between):
        return True
    if unit := _UNIT_AFTER.match(after):  # both may have the same one
        between = between.removeprefix(unit[0])
    return bool(_SEPARATOR.fullmatch(between) or (_NEXT_ITEM.fullmatch(between) and _ITEM_START.search(before)))


def _content(box: re.Match[str]) -> tuple[str, int] | None:
    """Return what the box holds, and where it ends."""
    if box[2]:  # \boxed 5
        return box[2], box.end()
    end = group_end(box.string, box.end()) if box[1] else None
    return None if end is None else (box.string[box.end() : end].strip(), end + 1)


def _says_nothing(answer: str) -> bool:
    return len(answer) <= MAX_CHARACTERS and compact(respell(answer)).casefold() in _NO_ANSWER
