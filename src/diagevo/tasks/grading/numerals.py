"""Rewrites the ways to write a number that the LaTeX parser would refuse or misread."""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_NUMBER_WORDS = {word: value for value, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
_TENS = dict(
    zip(["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"], range(20, 100, 10), strict=True)
)
_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
_SCALES = {
    "dozens?": "12",
    r"hundreds?|百(?!分)": "10^{2}",
    "thousands?|Tausend|千(?![米克瓦卡焦帕伏赫])": "10^{3}",
    "万": "10^{4}",
    "la(?:kh|c)s?": "10^{5}",
    "millions?|Million(?:en)?|Mio|mill[oó]n(?:es)?|milion[ei]|milh(?:ão|ões)|mn|mln|млн": "10^{6}",
    "crores?": "10^{7}",
    "亿": "10^{8}",
    "billions?|bn|Milliarden?|Mrd|milliards?|miliard[oi]|млрд": "10^{9}",
    "trillions?": "10^{12}",
}
# Apart from Chinese, a scale is a whole word. Outside of \text{}, "mn" and "bn" may be products.
_SCALE = re.compile(
    r"(?<=[\d}]) *(?:[^\w\s\\]|(?![mb]n))(?:" + "|".join(f"({words})" for words in _SCALES) + r")(?![a-zA-Zà-ÿ])\.?"
)
_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_ALONE = r"(?<![\d.^_a-zA-Z/])"  # not the end of an exponent, a subscript or a denominator
_SCIENTIFIC = re.compile(rf"([-+]? ?{_NUMBER})(?: ?\\cdot ?10\^(?:\{{ ?([-+]? ?\d+) ?\}}|(\d+)))?")


def _repeating(match: re.Match[str]) -> str:
    whole, fixed, cycle = match[1] or "0", match[2], match[3]
    value = Fraction(int(whole + fixed + cycle) - int(whole + fixed), (10 ** len(cycle) - 1) * 10 ** len(fixed))
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _mixed(match: re.Match[str]) -> str:
    whole, top, bottom = (int(part) for part in match.groups() if part)
    return rf"\frac{{{whole * bottom + top}}}{{{bottom}}}" if top < bottom else match[0]


def _binomial(match: re.Match[str]) -> str:
    """C with two indices is a binomial coefficient, except for a constant that is squared, such as the C_1 of C_1^2."""
    whole, part = (index.strip("{}") for index in match.groups() if index)
    return match[0] if whole in ("0", "1", "2") else rf"\binom{{{whole}}}{{{part}}}"


def _angle(match: re.Match[str]) -> str:
    return rf"\frac{{{int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0)}}}{{3600}}°"


def in_figures(text: str) -> str:
    """`text` may carry the marks of `spelling`, which `\\W?` passes over."""
    if words := re.match(
        rf"(?i)\W?(?:({'|'.join(_TENS)})(?:[- ]\W?|$))?(?:({'|'.join(_NUMBER_WORDS)})(?![\w-]))?", text
    ):
        tens, small = (word and word.lower() for word in words.groups())
        if (tens or small) and text[0] not in "-+(":
            text = f"{_TENS.get(tens, 0) + _NUMBER_WORDS.get(small, 0)} {text[words.end() :]}".strip()
    if (ordinal := re.fullmatch(r"(?i)\W?(?:the \W?)?([a-z]+)(?: \W?quadrant)?", text)) and ordinal[
        1
    ].lower() in _ORDINALS:
        return str(_ORDINALS.index(ordinal[1].lower()) + 1)
    if re.match(rf"\W*{_NUMBER} ?\W?[^\W\d]", text):  # not after a sum, which it would multiply only in part
        for _ in range(2):  # "hundred thousand"
            text = _SCALE.sub(lambda m: rf"\cdot {list(_SCALES.values())[(m.lastindex or 0) - 1]} ", text).strip()
    text = re.sub(rf"{_ALONE}({_NUMBER})[eE]([-+]?\d+)(?![\w.^])", r"\1\\cdot 10^{\2}", text)
    text = re.sub(r"(\d*)\.(\d*) ?\\(?:overline|bar|dot) ?\{?(\d+)\}?", _repeating, text)
    text = re.sub(r"(\d*)\.(\d*?)(\d{1,6}?)\3{2,} ?\\dots", _repeating, text)
    text = re.sub(r"(?<=\.\d)(\d+) ?\\dots$", r"\1", text)
    text = re.sub(r"(?<![a-zA-Z])C(?:_(\w|\{[^{}]+\})\^(\w|\{[^{}]+\})|\((\w+), ?(\w+)\))", _binomial, text)
    text = re.sub(rf"{_ALONE}(\d+)(?: ?\\frac\{{(\d+)\}}\{{(\d+)\}}| (\d+)/(\d+))(?![\d^])", _mixed, text)
    text = re.sub(r"(\d+) ?° ?(\d+) ?'(?: ?(\d+) ?(?:''|\"))?", _angle, text)
    return re.sub(r"(?<=\d)(?:\^\{\W?(?:st|nd|rd|th)\}|[^\w\s]?(?:st|nd|rd|th)\b)", "", text)


@dataclass(frozen=True)
class Numeral:
    """A number in decimal digits, which may be exact or rounded."""

    mantissa: Decimal
    exponent: int

    @property
    def value(self) -> Fraction:
        return Fraction(self.mantissa) * Fraction(10) ** self.exponent

    @property
    def places(self) -> int:
        return len(f"{self.mantissa:f}".partition(".")[2])

    @property
    def significant_digits(self) -> int:
        """Zeros at the end do not count: 2.00 is more likely 2 than a rounding."""
        return len(f"{self.mantissa:f}".replace(".", "").strip("-0"))

    @property
    def last_place(self) -> Fraction:
        return Fraction(10) ** (self.exponent - self.places)

    def as_share(self) -> "Numeral":
        """Convert this percentage into a share."""
        return Numeral(self.mantissa.scaleb(-2), self.exponent)


def numeral(text: str) -> Numeral | None:
    match = _SCIENTIFIC.fullmatch(text)
    if not match:
        return None
    return Numeral(Decimal(match[1].replace(" ", "")), int((match[2] or match[3] or "0").replace(" ", "")))
