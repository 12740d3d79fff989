"""Decides whether two answers are the same: at once where that is safe, and otherwise in the sandbox."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from diagevo.base.limits import MAX_DIGITS
from diagevo.tasks.grading import sandbox
from diagevo.tasks.grading.spelling import MAX_CHARACTERS, compact, respell
from diagevo.tasks.grading.syntax import nesting

_DECIMAL = re.compile(r"-?\d+(?:\.\d{1,11})?", re.ASCII)  # more places may be a float's noise
_FRACTION = re.compile(r"(-?(?:0|[1-9]\d*))(?:/([1-9]\d*))?|(-?)\\frac\{(\d+)\}\{([1-9]\d*)\}", re.ASCII)
_MAX_NESTING = 30
_TOWER = re.compile(r"\d+(?:\s*\^[\s{(]*\d+)+")
_HUGE_LITERAL = re.compile(r"\d{6}\s*\)?\s*!|\d[eE][+-]?\d{6}")


def answers_equal(a: str, b: str) -> bool:
    r"""Return whether two bare answers (no `\boxed`) are mathematically equal.

    This is symmetric and thread-safe. A comparison that passes a limit on size, CPU time or memory gives False.
    """
    if max(len(a), len(b)) > MAX_CHARACTERS:
        return bool(a.strip()) and a.split() == b.split()
    try:
        return _equal(*sorted((a, b)))
    except sandbox.Abandoned:
        sandbox.count_abandoned()
        return False


@lru_cache(maxsize=65536)  # it keeps verdicts, and so never an abandoned comparison
def _equal(first: str, second: str) -> bool:
    a, b = respell(first), respell(second)
    if not compact(a) or not compact(b):
        return False
    if compact(a) == compact(b):
        return True
    for read in (_decimal, _fraction):  # a decimal may round a fraction, so those two meet in the sandbox
        if (x := read(a)) is not None and (y := read(b)) is not None:
            return x == y
    if _is_too_large(a) or _is_too_large(b):
        raise sandbox.Abandoned
    return sandbox.compare(a, b)


def _decimal(text: str) -> Fraction | None:
    return Fraction(text) if _DECIMAL.fullmatch(text) else None


def _fraction(text: str) -> Fraction | None:
    if match := _FRACTION.fullmatch(text):
        return Fraction(int(match[1] or match[3] + match[4]), int(match[2] or match[5] or 1))
    return None


def _is_too_large(text: str) -> bool:
    """Detect the common ways to exhaust the sandbox, so that they need not wait for its start."""
    return (
        nesting(text) > _MAX_NESTING
        or bool(_HUGE_LITERAL.search(text))
        or any(_has_too_many_digits(re.findall(r"\d+", tower)) for tower in _TOWER.findall(text))
    )


def _has_too_many_digits(tower: list[str]) -> bool:
    exponent = min(int(tower[-1]), 10**300)
    for base in map(int, reversed(tower[:-1])):
        digits = exponent * math.log10(max(base, 1))
        if digits > MAX_DIGITS:
            return True
        exponent = round(10 ** min(digits, 300))
    return False
