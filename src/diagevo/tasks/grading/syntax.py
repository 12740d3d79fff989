"""Walks the brackets of LaTeX text."""

import re
from collections.abc import Iterator

_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)  # `\{` is a character, not a group
# Any closer ends any opener, because of intervals such as (1, 2].
_BRACKET = re.compile(
    r"(?P<opens>\\begin\{\w+\}|\\langle|\\l(?:floor|ceil)|\\\{|[({\[])"
    r"|(?P<closes>\\end\{\w+\}|\\rangle|\\r(?:floor|ceil)|\\\}|[)}\]])|\\\\"
)


def group_end(text: str, start: int) -> int | None:
    """Return where the braces close that opened just before `start`, or None if they never do."""
    depth = 1
    for token in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.start()
    return None


def _depths(text: str) -> list[int]:
    """Count the brackets that are open around each character. A bracket is outside of itself."""
    depths: list[int] = []
    depth = 0
    for token in _BRACKET.finditer(text):
        depths += [depth] * (token.start() - len(depths))
        depth -= token.lastgroup == "closes"
        depths += [depth] * len(token[0])
        depth += token.lastgroup == "opens"
    return depths + [depth] * (len(text) - len(depths))


def nesting(text: str) -> int:
    return max(_depths(text), default=0)


def outermost(pattern: str, text: str) -> Iterator[re.Match[str]]:
    """Return the matches that start outside of all brackets."""
    depths = _depths(text)
    return (match for match in re.finditer(pattern, text) if depths[match.start()] == 0)


def split(pattern: str, text: str) -> tuple[list[str], list[str]]:
    """Return the parts between the outermost matches, and those matches."""
    matches = list(outermost(pattern, text))
    starts = [0, *(match.end() for match in matches)]
    ends = [*(match.start() for match in matches), len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)], [m[0].strip() for m in matches]


def enclosed(text: str) -> tuple[str, str, str] | None:
    """Return the opener, content and closer of a text that is one bracketed whole."""
    tokens = list(_BRACKET.finditer(text))
    if len(tokens) < 2:
        return None
    first, last = tokens[0], tokens[-1]
    if (first.lastgroup, first.start(), last.lastgroup, last.end()) != ("opens", 0, "closes", len(text)):
        return None
    depths = _depths(text)
    if depths[-1] != 0 or 0 in depths[first.end() : last.start()]:
        return None
    return first[0], text[first.end() : last.start()].strip(), last[0]
