"""Separates a quantity from its unit, and decides whether two units are the same. Units are not converted."""

import re

from diagevo.method.grading.spelling import FUNCTIONS, TEXT_MARK, unmarked
from diagevo.method.grading.syntax import outermost

Unit = tuple[str, ...]

DEGREES, PERCENT, RADIANS = ("°",), ("%",), ("rad",)

# Each unit has its short name first, and then its other names in the singular.
_UNITS = """
    m meter metre; cm centimeter centimetre; mm millimeter millimetre; km kilometer kilometre; nm nanometer nanometre;
    dm decimeter; in inch inche; ft foot feet; yd yard; mi mile; g gram; kg kilogram; mg milligram; lb pound; oz ounce;
    L l liter litre; mL ml milliliter millilitre; gal gallon; s sec second; ms millisecond; ns; min minute; h hr hour;
    yr year; mph; kph; N newton; J joule; kJ; W watt; kW; V volt; A amp ampere; K kelvin; Hz hertz; kHz; MHz; GHz;
    Pa pascal; kPa; eV; keV; MeV; mol mole; M; C celsius; F fahrenheit; am; pm; rad radian; ° deg degree;
    % percent pct; ¤ dollar usd; ¢ cent; € euro; £; ¥ yen; / per
"""
_ALIASES = {name: names[0] for names in map(str.split, _UNITS.split(";")) for name in names}
_MEASURES = set(_ALIASES.values())
_POWER_WORDS = {"square": "2", "sq": "2", "cubic": "3", "cu": "3", "squared": "2", "cubed": "3"}
# These words change the value before them, or withdraw it.
_NO_UNIT = re.compile(
    r"(?:hundred|thousand|[a-z]+illion|dozen|half|halve|third|quarter|(?:four|fif|six|seven|eigh|nin|ten)th)(?:th)?s?"
    r"|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen|(?:twen|thir|for|fif|six)ty"
    r"|or|and|not|no|nor|more|less|fewer|least|most|than|plus|minus|over|under|above|below|root|factorial|choose"
    r"|mod|modulo|if|unless|when|except|is|isn|are|wrong|false|incorrect|negative|power|divided|multiplied"
)
_UNIT_TOKEN = re.compile(
    rf"\s*(?:(?P<word>{TEXT_MARK}?(?:[a-z]-(?=[a-z]{{4}}))?[^\W\d_]+)|\^(?P<power>\d|\{{-?\d\}})|(?P<sign>[°%¤¢€£¥/]|\\(?:mu|Omega|AA)\b)"
    r"|\\cdot|[-.(){}\[\]])"
)
_UNIT_START = r"(?<=[\d})\]!a-zA-Z])(?=[ °%¤¢€£¥" + TEXT_MARK + r"])|(?<=\d)(?=[a-zA-Z])"
_UNIT_FRACTION = re.compile(rf"\\frac\{{ ?({TEXT_MARK}[^{{}}]+)\}}\{{ ?({TEXT_MARK}(?:[^{{}}]|\{{\d\}})+)\}}")
_CURRENCY_FIRST = re.compile(r"([-+]?) ?([¤€£¥]) ?(.+)")
_BASE = re.compile(r"([\dA-F]*\d[\dA-F.]*)_(?:\{(\d+)\}|(\d+))")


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
        magnitude, unit = split_unit(currency[1] + currency[3])
        return magnitude, (currency[2], *(token for token in unit if token != currency[2]))
    text = _UNIT_FRACTION.sub(r" \1/\2", text)
    for start in outermost(f"(?:{_UNIT_START})(?=.)", text):
        magnitude, rest = text[: start.start()].strip(), text[start.start() :]
        if TEXT_MARK in magnitude and not re.search(r"\d", magnitude):
            break
        if rest.strip() == "°" and re.search(FUNCTIONS, magnitude.replace("sqrt", "")):  # the angle of \sin 30°
            break
        is_number = bool(re.search(r"\d$|\\frac\{\d+\}\{\d+\}$|[\d}] ?\\pi$|\\sqrt\{\d+\}$", magnitude))
        found = _unit(rest, single_letters) if is_number or rest.lstrip()[0] in TEXT_MARK + "°%" else None
        # After a variable, any other word says something about it: "n even".
        if found and (not re.fullmatch(r"[a-zA-Z]", magnitude) or found[0] in _MEASURES):
            return magnitude, found
    return text, ()


def _unit(text: str, single_letters: bool) -> Unit | None:
    tokens = list(_UNIT_TOKEN.finditer(text))
    if sum(len(token[0]) for token in tokens) != len(text.rstrip()) or text.lstrip().startswith(("-", "/", "^")):
        return None
    is_speed = bool(re.match(r" m ?/ ?s\b", text))
    unit: list[str] = []
    pending_power = ""
    for token in tokens:
        word = unmarked(token["word"] or "")
        if word in ("squared", "cubed") and not unit:
            return None
        if token["power"] or word in ("squared", "cubed"):
            unit.append("^" + (_POWER_WORDS.get(word) or token["power"].strip("{}")))
        elif word.lower() in _POWER_WORDS and token is not tokens[-1]:
            pending_power = "^" + _POWER_WORDS[word.lower()]
        elif word:
            is_vouched_for = bool(unit) or single_letters or is_speed or token["word"].startswith(TEXT_MARK)
            if (name := _unit_name(word, is_vouched_for, is_apart=text[0] == " ")) is None:
                return None
            unit += filter(None, (name, pending_power))
            pending_power = ""
        elif token["sign"]:
            unit.append(token["sign"])
    spelled = " ".join(unit)
    for long, short in (("mi / h", "mph"), ("km / h", "kph"), ("/ ¢", "%"), ("° C", "C"), ("° F", "F")):
        spelled = spelled.replace(long, short)
    return tuple(spelled.split())


def _unit_name(word: str, is_vouched_for: bool, is_apart: bool) -> str | None:
    lower = word.lower()
    if _NO_UNIT.fullmatch(lower) or (len(word) == 1 and not is_vouched_for):
        return None
    spellings = [word] if len(word) == 1 else [word, lower, *([lower.removesuffix("s")] if len(word) > 2 else [])]
    if known := next((_ALIASES[spelling] for spelling in spellings if spelling in _ALIASES), None):
        return known
    if len(word) > 1 and (is_vouched_for or (looks_like_word(word) and (is_apart or len(word) > 4))):
        return lower.removesuffix("s")
    return None


def same_unit(a: Unit, b: Unit) -> bool:
    """Measures must match. Of the words for what is counted, one answer may have more: "apples", "red apples"."""
    measures = [[token for token in unit if token in _MEASURES or not token.isalpha()] for unit in (a, b)]
    return measures[0] == measures[1] and (set(a) <= set(b) or set(b) <= set(a))
