"""Separates a quantity from its unit, and decides whether two units are the same. Units are not converted."""

import re
from collections.abc import Sequence

from diagevo.tasks.grading import unit_names as names
from diagevo.tasks.grading.spelling import FUNCTIONS, TEXT_MARK, unmarked
from diagevo.tasks.grading.syntax import outermost

Unit = tuple[str, ...]

DEGREES, PERCENT, RADIANS = ("°",), ("%",), ("rad",)
_UNKNOWN = "?"  # ends a unit that may not be left out, because its words are not known to be harmless

_SIGNS = f"°%¢{names.CURRENCIES}"
_CHINESE = sorted((word for word in (*names.ALIASES, *names.POWERS) if word >= "\u4e00"), key=len, reverse=True)
_UNIT_TOKEN = re.compile(
    rf"\s*(?:(?P<word>{TEXT_MARK}?(?:{'|'.join(_CHINESE)}|(?i:quadrat|kubik)(?=[a-z]*meter)"
    rf"|(?:[a-z]-(?=[a-z]{{4}}))?[^\W\d_]+))|\^(?P<power>\d|\{{-?\d\}})|(?P<sign>[{_SIGNS}/]|\\(?:mu|Omega|AA)\b)"
    r"|\\cdot|[-.(){}\[\]])"
)
_UNIT_START = rf"(?<=[\d}})\]!a-zA-Z])(?=[ {_SIGNS}{TEXT_MARK}\u4e00-\u9fff])|(?<=\d)(?=[^\W\d_])"
_UNIT_FRACTION = re.compile(rf"\\frac\{{ ?({TEXT_MARK}[^{{}}]+)\}}\{{ ?({TEXT_MARK}(?:[^{{}}]|\{{\d\}})+)\}}")
_CURRENCY_FIRST = re.compile(rf"([-+]?) ?([{names.CURRENCIES}]|{TEXT_MARK}?Rs\.?) ?(.+)")
_BASE = re.compile(r"([\dA-F]*\d[\dA-F.]*)_(?:\{(\d+)\}|(\d+))")
_MAY_BE_SCALES = {"K", "M", "B", "T", "m", "mm", "L"}  # as in $5M
_SAME_UNITS = {
    **{"mi / h": "mph", "km / h": "kph", "° C": "C", "° F": "F", r"\Omega": "Ω", r"\AA": "Å"},
    **dict.fromkeys(("/ ¢", "pour ¢", "/ ciento", "/ cento"), "%"),
}


def looks_like_word(letters: str) -> bool:
    """Tell a word from a product of variables, such as xy, mgh or abc."""
    return (
        len(letters) > 2
        and not re.fullmatch("[^aeiouyAEIOUY]+|xy.|.xy", letters)
        and letters not in "abcdefghijk uvwxyz"
    )


def split_unit(text: str, single_letters: bool = False) -> tuple[str, Unit]:
    r"""Return the magnitude and the unit. A lone letter is a variable, except in \text{} or with `single_letters`."""
    if base := _BASE.fullmatch(text):
        return base[1], ("base" + (base[2] or base[3]),)
    if currency := _CURRENCY_FIRST.fullmatch(text):
        sign = currency[2] if currency[2] in names.CURRENCIES else "₹"
        magnitude, unit = split_unit(currency[1] + currency[3])
        doubt = (_UNKNOWN,) * bool(unit and unit[0] in _MAY_BE_SCALES)
        return magnitude, (sign, *(token for token in unit if token != sign), *doubt)
    text = _UNIT_FRACTION.sub(r" \1/\2", text)
    for start in outermost(f"(?:{_UNIT_START})(?=.)", text):
        magnitude, rest = text[: start.start()].strip(), text[start.start() :]
        if TEXT_MARK in magnitude and not re.search(r"\d", magnitude):
            break
        if rest.strip() == "°" and re.search(FUNCTIONS, magnitude.replace("sqrt", "")):  # the angle of \sin 30°
            break
        is_number = bool(re.search(r"\d$|(?:\\frac\{\d+\}|\\sqrt|10\^)\{-?\d+\}$|[\d}] ?\\pi$", magnitude))
        first = rest.lstrip()[0]
        found = _unit(rest, single_letters) if is_number or first in TEXT_MARK + "°%" or first >= "\u4e00" else None
        # After a variable, any other word says something about it: "n even".
        if found and (not re.fullmatch(r"[a-zA-Z]", magnitude) or found[0] in names.MEASURES):
            may_be_singular = magnitude == "1" or unmarked(rest).lstrip().startswith("(")
            return magnitude, found if _is_harmless(found, rest, may_be_singular) else (*found, _UNKNOWN)
    return text, ()


def _unit(text: str, single_letters: bool) -> Unit | None:
    """Read text as a unit, or return None if it is more mathematics."""
    tokens = list(_UNIT_TOKEN.finditer(text))
    if sum(len(token[0]) for token in tokens) != len(text.rstrip()) or text.lstrip().startswith(("-", "/", "^")):
        return None
    is_speed = bool(re.match(r" m ?/ ?s\b", text))
    unit: list[str] = []
    pending_power = ""
    for token in tokens:
        word = unmarked(token["word"] or "")
        if word in names.POWERS_AFTER and not unit:
            return None
        if token["power"] or word in names.POWERS_AFTER:
            unit.append("^" + (names.POWERS_AFTER.get(word) or token["power"].strip("{}")))
        elif word.lower() in names.POWERS and token is not tokens[-1]:
            pending_power = "^" + names.POWERS[word.lower()]
        elif word:
            is_text = bool(unit) or single_letters or is_speed or token["word"][0] == TEXT_MARK or not word.isascii()
            if (name := _unit_name(word, is_text, is_apart=text[0] == " ")) is None:
                return None
            unit += filter(None, (name, pending_power))
            pending_power = ""
        elif token["sign"]:
            unit.append(token["sign"])
    spelled = " ".join(unit)
    for long, short in _SAME_UNITS.items():
        spelled = re.sub(rf"(?<!\S){re.escape(long)}(?!\S)", short, spelled)
    return tuple(spelled.split())


def _unit_name(word: str, is_text: bool, is_apart: bool) -> str | None:
    if len(word) == 1 and not is_text:
        return None
    if word in names.ALIASES:
        return names.ALIASES[word]
    if names.SYMBOL.fullmatch(word):  # outside of \text{}, a product such as kT is likelier
        return word if is_text or (is_apart and word[0] in "mMG" and not word.islower()) else None
    lower = word.lower()
    spellings = [lower, lower.removesuffix("s")] if len(word) > 2 else [lower] * (len(word) > 1)
    if known := next((_FOLDED[spelling] for spelling in spellings if spelling in _FOLDED), None):
        return known
    if is_text or (looks_like_word(word) and (is_apart or len(word) > 4)):
        return lower if len(word) > 1 else word
    return None


# A symbol in the wrong case is still clear, unless it starts with the m of milli and mega.
_FOLDED = {name.lower(): unit for name, unit in names.ALIASES.items() if not re.fullmatch("M?.|[mM].|MHz|MeV", name)}


def _is_measure(token: str) -> bool:
    return token in names.MEASURES or not token[0].isalpha() or bool(names.SYMBOL.fullmatch(token))


def _is_harmless(unit: Sequence[str], written: str, may_be_singular: bool) -> bool:
    """Return whether the words name a measure or what is counted, and do not change the number."""
    if unit[:2] == ("k", "Ω"):
        return True
    if any(names.CHANGES_VALUE.fullmatch(token) for token in unit if not _is_measure(token)):
        return False
    words = [token for token in unit if token not in names.KINDS_OF_MEASURE]
    for place, token in enumerate(words):
        if _is_measure(token):  # a word before it may be a scale that is unknown here: "6 kharab rupees"
            is_scale = token in _MAY_BE_SCALES and len(words) > 1 and token.isupper() and _is_counted(words[1])
            return (place == 0 and not is_scale) or (token == "/" and may_be_singular)
        if _is_counted(token):
            return True
    return may_be_singular and unmarked(written).islower() and all(map(looks_like_word, words))


def _is_counted(token: str) -> bool:
    return token[0] in names.CLASSIFIERS + names.CURRENCIES or bool(names.PLURAL.fullmatch(token))


def same_unit(a: Unit, b: Unit) -> bool:
    """A harmless unit may be left out. Measures must match, and of what is counted, one may say more: "red apples"."""
    if _UNKNOWN in (*a, *b):
        return a == b
    measures = [list(filter(_is_measure, unit)) for unit in (a, b)]
    x, y = ({token.removesuffix("s") for token in unit} for unit in (a, b))
    return not a or not b or (measures[0] == measures[1] and (x <= y or y <= x))
