"""Compares expressions, with math-verify's parser and checker.

Values at sample points come first. They refute most pairs in milliseconds, and they keep the checker from taking
small numbers for zero. The parser is changed to give exact numbers, and to read 2(3) as a product and not as 5.
"""

import math
import random
import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy
from antlr4 import Token
from latex2sympy2_extended.latex2sympy2 import _Latex2Sympy
from math_verify import verify

from diagevo.base.limits import MAX_DIGITS
from diagevo.tasks.grading.spelling import FUNCTIONS, compact, unmarked

_GREEK = (
    r"\\(?:var)?(?i:alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|rho|sigma|tau|upsilon"
    r"|phi|chi|psi|omega|ell|hbar)(?![a-zA-Z])"
)
_SCRIPT = r"(?: ?_ ?(?:\{(?:[^{}]|\{[^{}]*\})*\}|\\[a-zA-Z]+|\d+|\w)|\d+)?'*"
_TOKEN = re.compile(
    r"(?P<variable>(?<![a-zA-Z])(?:[fg]'*|\\(?:Gamma|zeta|delta|(?:var)?phi))\((?:[^()]|\([^()]*\))*\)"  # f(x + 1)
    r"|(?<![a-zA-Z])[a-zA-Z]\(\d+\)|\\angle ?(?:\{[^{}]*\}|\w)"  # I(0)
    rf"|(?:\\(?:vec|hat|bar|overline|overrightarrow|tilde|d?dot)\{{[^{{}}]*\}}|{_GREEK}|[a-zA-Z]){_SCRIPT})|\\[a-zA-Z]+"
)
# The parser would multiply numbers that stand side by side, drop a base or a prime, and take 5!! for (5!)!.
# It has no cross product.
_MISREAD = re.compile(r"(?<![\^_\d.])[\d.]+ [\d.]|\.\d*\.|\d ?_|! ?!|\) ?'|\\cross")
_RATIONAL = re.compile(r"(-?\d+(?:\.\d+|/[1-9]\d*)?)|(-?)\\frac\{(\d+)\}\{([1-9]\d*)\}", re.ASCII)
_CALCULUS = re.compile(r"\\(?:int|lim|sum|prod)")
_STEPWISE = (sympy.floor, sympy.ceiling, sympy.Abs, sympy.Mod, sympy.Max, sympy.Min, sympy.Piecewise, sympy.sign)
# The size of each sample point's values; 0 mixes signs.
_SCALES = (1, 3, 7, 1, 40, 3, -2, 0, 0)
_POINTS_TO_CONFIRM = 3
_COUNTERS = {f"v{letter.encode().hex()}" for letter in "kmnN"}  # as `_as_variable` names them


class _Parser(_Latex2Sympy):  # the library has no public class, and no option for these changes
    def parse_number(self, text: str) -> Any:
        return sympy.Rational(text)  # exact, and without SymPy's eval

    def convert_postfix_list(self, factors: Sequence[Any], i: int = 0) -> Any:
        """Factors side by side are a product. The stock parser adds them if they are numbers, so that 2(3) is 5."""
        return sympy.Mul(*map(self.convert_postfix, factors), evaluate=False)

    def expression(self, text: str) -> Any:
        parser = self.create_parser(text)
        tree = parser.expr()
        return self.convert_expr(tree) if parser.getCurrentToken().type == Token.EOF else None


def _as_variable(token: re.Match[str]) -> str:
    """Hide a variable's name: the parser reads "dx" as a differential, "^T" as a transpose, and drops primes."""
    name = compact(token[0]).replace(r"\var", "\\")
    if not token["variable"] or name == "e":
        return token[0] + " " * (name == "e")
    return "I " if name == "i" else rf"\variable{{v{name.encode().hex()}}}"


def _real_root(power: Any) -> Any:
    base, exponent = power.base.doit(), power.exp.doit()
    is_odd_root = base.is_negative and exponent.is_Rational and exponent.q % 2 == 1 and exponent.q > 1
    return (-1) ** exponent.p * (-base) ** exponent if is_odd_root else power


def _check_size(parsed: Any) -> None:
    """Refuse a number with too many digits before it is worked out. Its parts are checked first."""
    for part in sympy.postorder_traversal(parsed):
        if isinstance(part, sympy.Pow | sympy.factorial | sympy.binomial) and not part.free_symbols:
            first, *others = (abs(argument.evalf(15)) for argument in part.args)
            factors = (
                min(others[0], abs(first - others[0])) if isinstance(part, sympy.binomial) else [first, *others][-1]
            )
            digits = factors * abs(sympy.log(first)) / math.log(10)
            if digits.is_Float and digits > MAX_DIGITS * (5 if isinstance(part, sympy.factorial) else 1):
                raise MemoryError  # this ends the worker, and the comparison counts as abandoned


@lru_cache(maxsize=4096)
def _parsed(text: str) -> Any:
    """Parse the text. Return None if it is no expression, or has no value."""
    if _MISREAD.search(text):
        return None
    if plain := _RATIONAL.fullmatch(text):  # the parser would take milliseconds
        return sympy.Rational(plain[1] or f"{plain[2]}{plain[3]}/{plain[4]}")
    if re.search(FUNCTIONS, text):
        text = re.sub(r"([\d.]+) ?°", r"(\1\\cdot\\pi/180)", text)
    text = re.sub(rf"\\cdot ?(?=\\(?:{FUNCTIONS}))", "", text)  # or it would extend the argument of a \cos t before it
    text = text.replace("°", "").replace("%", r"\%")
    try:
        parsed = _Parser(is_real=True).expression(text if _CALCULUS.search(text) else _TOKEN.sub(_as_variable, text))
        _check_size(parsed)
        value = parsed.replace(lambda part: part.is_Pow, _real_root).doit()
    except (MemoryError, RecursionError):
        raise
    except Exception:  # the parser raises plain exceptions
        return None
    return value if isinstance(value, sympy.Expr) and not value.has(sympy.nan, sympy.zoo) else None


def _points(symbols: set[Any]) -> list[dict[Any, Any]]:
    rng, ordered = random.Random(0), sorted(symbols, key=str)
    return [
        {symbol: sympy.Rational(rng.randrange(101, 997), 1009) * (scale or rng.choice((-3, 3))) for symbol in ordered}
        for scale in (_SCALES if ordered else (1,))
    ]


def _value(expression: Any, point: dict[Any, Any], digits: int) -> Any:
    at_point = expression.xreplace({symbol: value.evalf(digits) for symbol, value in point.items()})
    return at_point.evalf(digits, maxn=3 * digits)


def _differ_at(a: Any, b: Any, point: dict[Any, Any]) -> bool | None:
    """Return None where a side has no value, because a real formula must not be refuted outside of its domain."""
    may_be_complex = not point or a.has(sympy.I) or b.has(sympy.I)
    try:
        values = [_value(side, point, 30) for side in (a, b)]
        if not all(value.is_number and value.is_finite and (may_be_complex or value.is_real) for value in values):
            return None
        # A true difference is the same at any precision. Rounding noise is not.
        rough, fine = (_value(a - b, point, digits) for digits in (100, 200))
        return bool(fine != 0 and abs(rough - fine).evalf() < abs(fine).evalf() / 10**10)
    except (ArithmeticError, TypeError, ValueError):
        return None


def _same(a: Any, b: Any) -> bool:
    if a == b:
        return True
    if (a - b).is_Number or a.has(sympy.oo, -sympy.oo) or b.has(sympy.oo, -sympy.oo):
        return bool(a - b == 0)
    symbols = a.free_symbols | b.free_symbols
    if symbols and (a - b).has(sympy.floor, sympy.ceiling) and set(map(str, symbols)) <= _COUNTERS:
        return _same_for_whole_numbers(a, b, symbols)
    points, agreements = _points(symbols), 0
    for point in points:
        if differ := _differ_at(a, b, point):
            return False
        agreements += differ is not None
    # Functions with steps or corners can agree at all sample points and differ between them.
    if agreements >= min(_POINTS_TO_CONFIRM, len(points)) and not a.has(*_STEPWISE) and not b.has(*_STEPWISE):
        return True
    return bool(verify(a, b, timeout_seconds=0) and verify(b, a, timeout_seconds=0))


def _same_for_whole_numbers(a: Any, b: Any, symbols: set[Any]) -> bool:
    """A count of n things may be rounded up, or one more than it rounded down."""
    rng, ordered = random.Random(0), sorted(symbols, key=str)
    has_power = any(power.exp.free_symbols for power in (a - b).atoms(sympy.Pow)) or (a - b).has(sympy.factorial)
    sizes = [*range(1, 41), *(rng.randrange(41, 200 if has_power else 10**digits) for digits in [2, 3, 4, 6, 9] * 4)]
    points = (
        {each: sympy.Integer(rng.randint(1, size) if place else size) for place, each in enumerate(ordered)}
        for size in sizes
    )
    values = [(a.xreplace(point), b.xreplace(point)) for point in points]
    return all(x == y for x, y in values) and any(x.is_finite for x, _ in values)


def same_value(a: str, b: str) -> bool:
    x, y = _parsed(a), _parsed(b)
    return x is not None and y is not None and _same(x, y)


def same_zero_set(a: Sequence[str], b: Sequence[str], keep_sign: bool) -> bool:
    """Return whether left minus right of one relation is a constant multiple of the other's."""
    sides = [_parsed(unmarked(side)) for side in (*a, *b)]
    if any(side is None for side in sides):
        return False
    x, y = sides[0] - sides[1], sides[2] - sides[3]
    if not x.free_symbols or x.free_symbols != y.free_symbols:
        return False
    if not keep_sign:  # y = 6/x is xy = 6
        x, y = (sympy.together(each).as_numer_denom()[0] for each in (x, y))
    factor = (x / y).subs(_points(x.free_symbols)[0])
    return bool(factor.is_positive or (factor.is_negative and not keep_sign)) and _same(x, factor * y)


def solves(formula: str, sides: Sequence[str]) -> bool:
    """Return whether the formula is the equation, solved for the one variable that the formula lacks."""
    value, left, right = (_parsed(unmarked(text)) for text in (formula, *sides))
    if value is None or left is None or right is None or not value.free_symbols:
        return False
    unknowns = (left - right).free_symbols - value.free_symbols
    if len(unknowns) != 1 or (slope := (left - right).diff(*unknowns)) == 0 or slope.has(*unknowns):
        return False
    return _same(*(side.xreplace(dict.fromkeys(unknowns, value)) for side in (left, right)))


def constant(text: str) -> tuple[Fraction, bool] | None:
    """Return a real constant's value, and whether that is exact."""
    value = _parsed(text)
    if value is None or not value.is_number or not value.is_real:
        return None
    rational = value if value.is_Rational else value.evalf(60)
    return (Fraction(str(sympy.Rational(rational))), bool(value.is_Rational)) if rational.is_Number else None
