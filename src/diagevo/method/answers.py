"""Finds the final answer in a response and decides whether two answers are the same."""

import re
from fractions import Fraction

from diagevo.method.symbolic import symbolically_equal

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)  # `\{` is a character, not a group
_TEXT = re.compile(r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")
_SPACING = re.compile(r"(?<!\\)\\(?:[,;:! ]|q?quad\b)|~")
_NUMBER = re.compile(r"[+-]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)", re.ASCII)
_RATIO = re.compile(r"([+-]?\d+)/(\d+)|\\[dt]?frac\{([+-]?\d+)\}\{(\d+)\}", re.ASCII)
_WORDS = re.compile(r"[^\W\d_]{3,}(?:[ '-][^\W\d_]+)*")
_NO_ANSWER = {"", "none", "null", "n/a", "?", "..", "\\dots", "\\ldots", "\\cdots"}
_MAX_PARSED_CHARACTERS = 1000


def extract_answer(response: str) -> str | None:
    r"""Return the content of the response's last `\boxed{}`.

    None when there is no box, or when the last one is cut off or says nothing (empty, "None", "...").
    """
    starts = [box.end() for box in _BOX.finditer(response)]
    if not starts:
        return None
    depth = 1
    for token in _BRACE.finditer(response, starts[-1]):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            answer = response[starts[-1] : token.start()].strip()
            return None if _plain(answer).casefold() in _NO_ANSWER else answer
    return None


def answers_equal(a: str, b: str) -> bool:
    r"""Whether two bare answers (no `\boxed`) are mathematically equal. Symmetric, and safe from any thread."""
    plain_a, plain_b = _plain(a), _plain(b)
    if not plain_a or not plain_b:
        return False
    if _without_percent(plain_a) == _without_percent(plain_b):  # 25 answers "what percent?" as well as 25% does
        return True
    if max(len(a), len(b)) > _MAX_PARSED_CHARACTERS:
        return False
    number_a, number_b = _rational(plain_a), _rational(plain_b)
    if number_a is not None and number_b is not None:
        return number_a == number_b
    if _WORDS.fullmatch(plain_a) and _WORDS.fullmatch(plain_b):
        # As mathematics a word is a product of letters, which would make anagrams equal.
        return plain_a.casefold() == plain_b.casefold()
    return symbolically_equal(*sorted((a.strip(), b.strip())))


def _plain(answer: str) -> str:
    text = _TEXT.sub(r"\1", answer).replace("{,}", ",").replace("\\!", "").replace("\\$", "")
    return " ".join(_SPACING.sub(" ", text).split()).strip("$ ").removesuffix(".")


def _without_percent(text: str) -> str:
    return text.removesuffix("%").rstrip("\\ ")


def _rational(text: str) -> Fraction | None:
    if _NUMBER.fullmatch(text):
        return Fraction(text.replace(",", ""))
    if ratio := _RATIO.fullmatch(text):
        numerator, denominator = (int(part) for part in ratio.groups() if part)
        return Fraction(numerator, denominator) if denominator else None
    return None
