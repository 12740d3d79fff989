"""Compares the smallest parts of answers: a number or expression with its unit, a time of day, or words."""

import re
from collections.abc import Iterator
from fractions import Fraction

from diagevo.tasks.grading import expressions
from diagevo.tasks.grading.numerals import Numeral, in_figures, numeral
from diagevo.tasks.grading.spelling import TEXT_MARK, compact, unmarked
from diagevo.tasks.grading.syntax import split
from diagevo.tasks.grading.units import DEGREES, PERCENT, RADIANS, Unit, looks_like_word, same_unit, split_unit

_CLOCK = re.compile(r"(?i)([01]?\d|2[0-4])(?::([0-5]\d)|(?=.*m))(?:([ap])\.?m\.?)?")
_SHORT_WORD = re.compile("am|an|as|at|be|by|do|go|he|if|in|is|it|no|of|on|to|up")
_SYNONYMS = {
    **dict.fromkeys(("no solution", "no solutions", "empty set"), r"\emptyset"),
    **dict.fromkeys(("infinitely many", "infinite"), r"\infty"),
    "dne": "does not exist",
}
# Dates, ranges and scores: 2021-03-09, 9/3/21, 03/09, 10-20, 9:00-10:30.
_FIGURE = r"[¤€£]?\d+(?:[.:]\d+)?[%°]?"
_DATE_OR_RANGE = re.compile(rf"{_FIGURE}(?:-{_FIGURE})+|\d+/\d+/\d+|0\d/\d+|\d+/0\d")
_FLOAT_PLACES = 12  # a decimal with this many places was printed by a program


def same_quantity(a: str, b: str) -> bool:
    a, b = (_SYNONYMS.get(_words(text), text) for text in (a, b))
    if compact(a) == compact(b) or (re.fullmatch("[A-Ja-j]", compact(a)) and compact(a).swapcase() == compact(b)):
        return True
    clock_a, clock_b = _CLOCK.fullmatch(compact(a)), _CLOCK.fullmatch(compact(b))
    if clock_a and clock_b:  # as ratios, 3:45 and 1:15 would be equal
        return _same_time(clock_a, clock_b)
    a, b = in_figures(a), in_figures(b)
    (x, unit_x), (y, unit_y) = split_unit(a), split_unit(b)
    if unit_y and not unit_x:  # beside "5 meters", the m of "5 m" is no variable
        x, unit_x = split_unit(a, single_letters=True)
    elif unit_x and not unit_y:
        y, unit_y = split_unit(b, single_letters=True)
    if same_unit(unit_x, unit_y) and _same_magnitude(x, y):
        return True
    return any(_converted(x, unit_x, y, unit_y)) or any(_converted(y, unit_y, x, unit_x))


def _same_time(a: re.Match[str], b: re.Match[str]) -> bool:
    if (a[2] or "00") != (b[2] or "00"):
        return False
    hours = [int(time[1]) % 12 + 12 * (time[3].lower() == "p") if time[3] else int(time[1]) for time in (a, b)]
    return hours[0] == hours[1] or (not (a[3] and b[3]) and int(a[1]) == int(b[1]))


def _converted(magnitude: str, unit: Unit, other: str, other_unit: Unit) -> Iterator[bool]:
    """A percentage is also a share, and degrees are also radians."""
    if unit == PERCENT and not other_unit:
        percent = numeral(magnitude)
        share = percent.as_share() if percent else None
        yield _same_magnitude(
            rf"{share.mantissa:f}\cdot 10^{{{share.exponent}}}" if share else f"({magnitude})/100", other
        )
    if unit == DEGREES and other_unit in ((), RADIANS) and r"\pi" in other:
        yield _same_magnitude(rf"({magnitude})\cdot\pi/180", other)


def _words(text: str) -> str:
    return re.sub(r"^(?:the|an?) (?=\w\w)", "", " ".join(unmarked(text).casefold().strip("\"'.").split()))


def _is_prose(text: str) -> bool:
    """Detect words. As mathematics, a word is a product of letters, which would make anagrams equal."""
    if re.search(r"[\\^+/=_]", text):
        return False
    runs = re.findall(r"[^\W\d_]+", text)
    return (
        any(looks_like_word(run) or not run.isascii() for run in runs)
        or bool(re.search(rf"{TEXT_MARK}\w\w", text))
        or bool(_SHORT_WORD.fullmatch(unmarked(text).casefold()))
    )


def _same_magnitude(a: str, b: str) -> bool:
    if _is_prose(a) or _is_prose(b) or all(re.fullmatch("[A-Za-z]{3,}", text) for text in (a, b)):
        return _words(a) == _words(b)
    if all(map(is_date_or_range, (a, b))) or any(
        is_date_or_range(text) and not _is_difference(text) for text in (a, b)
    ):
        return _figures(a) == _figures(b)
    a, b = (_as_quotient(unmarked(text)) for text in (a, b))
    x, y = numeral(a), numeral(b)
    if x and y:
        is_noisy = max(x.places, y.places) >= _FLOAT_PLACES and max(x.significant_digits, y.significant_digits) >= 15
        return abs(x.value - y.value) <= is_noisy * abs(x.value) / 10**14
    if expressions.same_value(a, b):
        return True
    return _rounds(x, b) if x else _rounds(y, a) if y else False


def is_date_or_range(text: str) -> bool:
    return bool(_DATE_OR_RANGE.fullmatch(compact(text)))


def _is_difference(text: str) -> bool:
    """A range would ascend, and a year with its month has a leading zero or four digits."""
    terms = re.fullmatch(r"(?!(?:19|20)\d\d-\d\d?$)([\d.]+)-(?!0\d)([\d.]+)", compact(text))
    return bool(terms and float(terms[1]) > float(terms[2]))


def _figures(text: str) -> list[str | Fraction]:
    parts = re.split(r"(\d+(?:\.\d+)?)", re.sub("[¤€£%°]", "", compact(text)))
    return [Fraction(part) if place % 2 else part for place, part in enumerate(parts)]


def _as_quotient(text: str) -> str:
    terms, _ = split(":", text)
    return rf"\frac{{{terms[0]}}}{{{terms[1]}}}" if len(terms) == 2 else text


def _rounds(decimal: Numeral, exact: str) -> bool:
    """Return whether a decimal gives a number to 3 significant digits. Of an irrational one it needs 4, or 3 places."""
    if decimal.places < 2 or (constant := expressions.constant(exact)) is None:
        return False
    value, is_rational = constant
    if decimal.significant_digits < (3 if is_rational or decimal.places > 2 else 4) or (
        is_rational and value.denominator == 1
    ):
        return False
    may_be_cut_off = decimal.significant_digits >= 6 and abs(decimal.value) < abs(value)
    return abs(decimal.value - value) <= decimal.last_place / (1 if may_be_cut_off else 2)
