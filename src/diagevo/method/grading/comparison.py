"""Compares two respelled answers part by part."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from diagevo.method.grading.expressions import same_zero_set
from diagevo.method.grading.forms import Choice, Form, Matrix, Named, Ordered, Qualified, Relation, Unordered
from diagevo.method.grading.quantities import same_quantity
from diagevo.method.grading.reading import read
from diagevo.method.grading.spelling import compact

# Alone in brackets, as in (3,331), digits with a comma are a pair.
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)(?!(?<=[(\[])[\d,]+[)\]])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.^_])(?<!\d )[1-9]\d{0,2}(?: \d{3})+(?! ?\d)")
_FUNCTION_ARGUMENT = re.compile(r"\b[a-zA-Z]\(([a-z])\) ?=")
_PERIOD_COUNTER = re.compile(r"(?<=[-+])[ \d]*(?:([kmn]) ?\\pi|\\pi ?([kmn])(?![\w^]))")


def equivalent(a: str, b: str) -> bool:
    return any(_same(read(x), read(y)) for x, y in dict.fromkeys(_readings(a, b)))


def _readings(a: str, b: str) -> Iterator[tuple[str, str]]:
    x, y = _without_thousands(a), _without_thousands(b)
    yield x, y
    # "100,200" is a list as well as a number, but only beside an answer that is not in the same doubt.
    if (x == a or y == b) and not re.search(r"\d,0\d\d", f"{a} {b}"):
        yield a, b
    for pattern in (_FUNCTION_ARGUMENT, _PERIOD_COUNTER):
        if (first := _renamed(x, pattern)) and (second := _renamed(y, pattern)):
            yield first, second


def _without_thousands(text: str) -> str:
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    return _SPACED_THOUSANDS.sub(lambda number: number[0].replace(" ", ""), text)


def _renamed(text: str, bound_variable: re.Pattern[str]) -> str | None:
    """Give a fixed name to a variable whose name does not matter, such as the z of f(z) = 2z."""
    match = bound_variable.search(text)
    if not match:
        return None
    name = match[match.lastindex or 0]
    return re.sub(rf"\\[a-zA-Z]+|[a-z]{{3,}}|{name}", lambda token: r"\xi " if token[0] == name else token[0], text)


@lru_cache(maxsize=4096)
def _same(a: Form, b: Form) -> bool:
    if isinstance(a, str) and isinstance(b, str):
        return same_quantity(a, b)
    verdict = _by_rule(a, b)
    return bool(_by_rule(b, a) if verdict is None else verdict)


def _by_rule(a: Form, b: Form) -> bool | None:
    """Compare two forms, or return None when no rule is written for this order of the two."""
    match a, b:
        case Qualified(), Qualified():
            return a.remark == b.remark and _same(a.value, b.value)
        case Qualified(), _:
            return _same(a.value, b)
        case _, Qualified():
            return None
        case Choice(), Choice():
            return a.letter == b.letter and (not a.content or not b.content or _same(a.content, b.content))
        case Choice(), _:
            is_letter = isinstance(b, str) and compact(b).upper() == a.letter
            return is_letter or (a.content is not None and _same(a.content, b))
        case _, Choice():
            return None
        case Named(), Named():
            return _same_values(a, b) or bool(a.relation and b.relation and _same_relation(a.relation, b.relation))
        case Named(), Relation():
            return a.relation is not None and _same_relation(a.relation, b)
        case Named(), _:
            return _same(a.value, b) or _are_roots(a, b)
        case _, Named():
            return None
        case Relation(), Relation():
            return _same_relation(a, b) or _is_worked_out(a, b)
        case Relation(), _:
            return _is_worked_out(a, b)
        case Unordered(), Unordered():
            return _same_collection(a, b)
        case Unordered(kind="set", items=(only,)), str():
            return _same(only, b)
        case Unordered(kind="set", items=(Ordered(is_interval=False) as only,)), Ordered(is_interval=False):
            return _same(only, b)
        case Ordered(), Ordered():
            return a.brackets == b.brackets and _same_in_order(a.items, b.items)
        case Ordered(brackets="()", is_interval=False), Unordered(kind="list"):
            return _same_in_order(a.items, b.items)
        case Matrix(), Matrix():
            return len(a.rows) == len(b.rows) and all(map(_same_in_order, a.rows, b.rows))
        case Matrix(), Ordered(brackets="()", is_interval=False):
            entries = [entry for row in a.rows for entry in row]
            return len(a.rows) in (1, len(entries)) and _same_in_order(entries, b.items)
    return None


def _same_in_order(a: Sequence[Form], b: Sequence[Form]) -> bool:
    return len(a) == len(b) and all(map(_same, a, b))


def _same_collection(a: Unordered, b: Unordered) -> bool:
    if a.kind != b.kind and {a.kind, b.kind} != {"list", "set"}:
        return False
    if a.kind == b.kind == "set":
        a, b = (Unordered("set", tuple(dict.fromkeys(each.items))) for each in (a, b))
    if len(a.items) != len(b.items):
        return False
    left, right = list(a.items), list(b.items)
    for item in a.items:  # identical ones first, so that a long list in another order needs no arithmetic
        if item in right:
            left.remove(item)
            right.remove(item)
    for item in left:
        partner = next((other for other in right if _same(item, other)), None)
        if partner is None:
            return False
        right.remove(partner)
    return True


def _same_values(a: Named, b: Named) -> bool:
    if a.names == b.names:
        return _same(a.value, b.value)
    if sorted(a.names) == sorted(b.names) and isinstance(a.value, Ordered) and isinstance(b.value, Ordered):
        value_of = dict(zip(b.names, b.value.items, strict=False))
        return len(b.value.items) == len(b.names) and _same_in_order(a.value.items, [value_of[n] for n in a.names])
    return any(one.names == ("x",) and _are_roots(other, one.value) for one, other in ((a, b), (b, a)))


def _are_roots(a: Named, b: Form) -> bool:
    """`x_1 = 2, x_2 = 3` has no order beside an answer that does not number them."""
    is_numbered = len(a.names) > 1 and all(re.fullmatch(r"x_\d", name) for name in a.names)
    return is_numbered and isinstance(a.value, Ordered) and _same(Unordered("list", a.value.items), b)


def _same_relation(a: Relation, b: Relation) -> bool:
    if a.signs != b.signs:
        return False
    if _same_in_order(a.sides, b.sides):
        return True
    return len(a.signs) == 1 and same_zero_set(a.sides, b.sides, keep_sign=a.signs[0] not in ("=", r"\ne"))


def _is_worked_out(a: Relation, b: Form) -> bool:
    """`3 + 4 = 7` stands for 7, if it is true."""
    steps = [read(side) for side in a.sides]
    return set(a.signs) == {"="} and all(_same(*step) for step in pairwise(steps)) and _same(steps[-1], b)
