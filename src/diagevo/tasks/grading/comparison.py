"""Compares two respelled answers part by part."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from diagevo.tasks.grading.expressions import same_zero_set, solves
from diagevo.tasks.grading.forms import Choice, Form, Matrix, Named, Ordered, Qualified, Relation, Unordered
from diagevo.tasks.grading.quantities import is_date_or_range, same_quantity
from diagevo.tasks.grading.reading import parameter_of, read
from diagevo.tasks.grading.spelling import TEXT_MARK, compact

# Alone in brackets, as in (3,331), digits with a comma are a pair.
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)(?!(?<=[(\[])[\d,]+[)\]])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.^_])(?<!\d )[1-9]\d{0,2}(?: \d{3})+(?! ?\d)")
_FUNCTION_ARGUMENT = re.compile(r"\b[a-zA-Z]\(([a-z])\) ?=")
_WORD_OR_LETTER = re.compile(rf"\\mathbb\{{.\}}|\\[a-zA-Z]+|{TEXT_MARK}\w\w+|[a-z]{{3,}}|[a-zA-Z]")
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
    for one, other in ((x, y), (y, x)):
        # A declared parameter may have any name, and so may a constant of integration.
        unshared = _letters(other) - _letters(one)
        name = parameter_of(one) or ("C" if unshared == {"c"} else None)
        if name and len(unshared := unshared - _names_in(other)) == 1 and name not in _letters(other):
            yield _with_name(one, name, *unshared), other
        if r"\lfloor" in other and r"\lfloor" not in one:  # many books write the floor with square brackets
            yield re.sub(r"(?<!sqrt)\[([^\[\],]+)\]", r"\\lfloor \1\\rfloor ", one), other
        if re.fullmatch("A?B?C?D?E?F?", compact(one)) and re.fullmatch(r"[A-F](?:,[A-F])+", compact(other)):
            yield ", ".join(compact(one)), other  # several options


def _without_thousands(text: str) -> str:
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    return _SPACED_THOUSANDS.sub(lambda number: number[0].replace(" ", ""), text)


def _renamed(text: str, bound_variable: re.Pattern[str]) -> str | None:
    """Give a fixed name to a variable whose name does not matter, such as the z of f(z) = 2z."""
    match = bound_variable.search(text)
    if not match:
        return None
    return _with_name(text, match[match.lastindex or 0], r"\xi ")


def _with_name(text: str, old: str, new: str) -> str:
    return _WORD_OR_LETTER.sub(lambda token: new if token[0] == old else token[0], text)


def _letters(text: str) -> set[str]:
    return {token for token in _WORD_OR_LETTER.findall(text) if len(token) == 1}


def _names_in(text: str) -> set[str]:
    """Return the letters that stand left of the first equals sign."""
    return _letters(text.partition("=")[0]) if "=" in text else set()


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
            return _same(a.value, b) or _has_no_order(a, b)
        case _, Named():
            return None
        case Relation(), Relation():
            return _same_relation(a, b) or _is_worked_out(a, b)
        case Relation(signs=("=",)), str():
            return _is_worked_out(a, b) or solves(b, a.sides)
        case Relation(), _:
            return _is_worked_out(a, b)
        case Unordered(), Unordered():
            return _same_collection(a, b)
        case Unordered(kind="list", items=(first, second)), str():  # "1/2 or 0.5"
            return first != second and _same(first, second) and (_same(first, b) or _same(second, b))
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
    if a.names == b.names or {*a.names, *b.names} == {"y", "f(x)"}:
        return _same(a.value, b.value)
    if sorted(a.names) == sorted(b.names) and isinstance(a.value, Ordered) and isinstance(b.value, Ordered):
        value_of = dict(zip(b.names, b.value.items, strict=False))
        return len(b.value.items) == len(b.names) and _same_in_order(a.value.items, [value_of[n] for n in a.names])
    return any(one.names == (other.names[0][0],) and _has_no_order(other, one.value) for one, other in ((a, b), (b, a)))


def _has_no_order(a: Named, b: Form) -> bool:
    """Numbered roots, as in `x_1 = 2, x_2 = 3`, and values with words for labels match a bare list in any order."""
    is_numbered = (
        all(re.fullmatch(rf"{re.escape(a.names[0][0])}_\d", name) for name in a.names) and a.names[0][0] in "xyztkm"
    )
    is_labelled = all(name.isalpha() and len(name) > 2 for name in a.names)
    has_several = len(a.names) > 1 and (is_numbered or is_labelled)
    return has_several and isinstance(a.value, Ordered) and _same(Unordered("list", a.value.items), b)


def _same_relation(a: Relation, b: Relation) -> bool:
    if a.signs != b.signs:
        return False
    if _same_in_order(a.sides, b.sides):
        return True
    return len(a.signs) == 1 and same_zero_set(a.sides, b.sides, keep_sign=a.signs[0] not in ("=", r"\ne"))


def _is_worked_out(a: Relation, b: Form) -> bool:
    """`3 + 4 = 7` stands for 7, if it is true."""
    steps = [read(f"({side})" if is_date_or_range(side) else side) for side in a.sides]
    return set(a.signs) == {"="} and all(_same(*step) for step in pairwise(steps)) and _same(steps[-1], b)
