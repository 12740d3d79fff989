"""Compares answers that are words, and not mathematics."""

import re

from diagevo.tasks.grading.spelling import MAX_CHARACTERS, respell, unmarked

_ENDS = ". \n\u3002\u0964\u06d4"  # the full stops of several scripts
_PAIRS = {
    *("''", '""', "``", "**", "()", "[]", "\u201c\u201d", "\u2018\u2019", "\u2018'", "\u201e\u201c", "\u201d\u201d"),
    *("\xab\xbb", "\xbb\xab", "\u2039\u203a", "\u300a\u300b", "\u300c\u300d", "\u300e\u300f", "`'"),
}
_STRAIGHT = str.maketrans("\u201c\u201d\u2018", '""\'')
_STYLE = re.compile(r"\\(?:emph|underline|textsc|textsl)(?=\s*\{)")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+)(?![\d,]\d|\d)")
# A space matters only between two words of a script that has spaces, or between two digits.
_SPACE = re.compile(r"(?<=\d) (?=\d)|(?<=[^\W\d\u2e80-\u9fff]) (?=[^\W\d\u2e80-\u9fff])|( )")


def plain(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        return text
    return unmarked(respell(_STYLE.sub(r"\\text", _unwrapped(text.replace("\xad", ""), {"**"}))))


def same_text(a: str, b: str) -> bool:
    """Compare exactly, except for case, spacing, thousands separators, LaTeX, and quotes or brackets around all."""
    x, y = (_exact_form(text) for text in (a, b))
    return x == y if x else bool(a.strip()) and a.split() == b.split()


def _unwrapped(text: str, pairs: set[str]) -> str:
    """Only a pair is taken off, because the star of A* and the mark of 6' belong to the answer."""
    while len(text := text.strip().rstrip(_ENDS) or text) > 2 and text[0] + text[-1] in pairs:
        if not (inner := text[1:-1].strip()) or (text[0] in "([" and text[-1] in inner):
            break
        text = inner
    return text


def _exact_form(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        return " ".join(text.casefold().split())
    # `respell` takes a bare dollar sign for LaTeX's, and drops it.
    text = _unwrapped(plain(_unwrapped(text, _PAIRS).replace("\\$", "$")), _PAIRS).casefold()
    text = _THOUSANDS.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    text = _SPACE.sub(lambda space: "" if space[1] else " ", text.translate(_STRAIGHT))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)
