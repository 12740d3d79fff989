"""Compares answers that are words, and not mathematics."""

import re

from diagevo.tasks.grading.spelling import MAX_CHARACTERS, respell, unmarked


def plain(text: str) -> str:
    return unmarked(respell(text.rstrip(". ").strip("* "))) if len(text) <= MAX_CHARACTERS else text


def same_text(a: str, b: str) -> bool:
    """Compare exactly, except for case, spacing, LaTeX wrappers, and quotes or brackets around the whole."""
    x, y = (_exact_form(text) for text in (a, b))
    return bool(x) and x == y


def _exact_form(text: str) -> str:
    text = re.sub(r" ?, ?", ",", plain(text).casefold()).strip("\"'`")
    text = re.sub(r"^\(([^()]*)\)$|^\[([^\[\]]*)\]$", r"\1\2", text)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)
