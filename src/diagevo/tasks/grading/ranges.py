"""Brings the ways to write a range of numbers to one form: inequalities, unions and excluded points."""

from collections.abc import Sequence

from diagevo.tasks.grading.forms import Form, Ordered, Unordered
from diagevo.tasks.grading.spelling import compact

LOWEST, HIGHEST = r"-\infty", r"\infty"
REALS = Ordered("()", (LOWEST, HIGHEST), is_interval=True)


def interval(low: Form, high: Form, brackets: str) -> Ordered:
    """An infinite end is open, however it was written."""
    low, high = (
        compact(end).removeprefix("+") if _is_infinite(end) and isinstance(end, str) else end for end in (low, high)
    )
    opener, closer = "(" if low == LOWEST else brackets[0], ")" if high == HIGHEST else brackets[1]
    return Ordered(opener + closer, (low, high), is_interval=True)


def pair(low: Form, high: Form, brackets: str) -> Ordered:
    """Read two items in brackets, which may be a point as well as an interval."""
    if brackets != "()" or _is_infinite(low) or _is_infinite(high):
        return interval(low, high, brackets)
    return Ordered(brackets, (low, high))


def _is_infinite(end: Form) -> bool:
    return isinstance(end, str) and compact(end).lstrip("+-") == HIGHEST


def is_range(form: Form) -> bool:
    if isinstance(form, Unordered):
        return form.kind in ("union", "conditions", "excluded")
    return isinstance(form, Ordered) and form.is_interval


def members(form: Form) -> tuple[Form, ...]:
    return form.items if isinstance(form, Unordered) and form.kind in ("list", "set") else (form,)


def union(pieces: Sequence[Form]) -> Form:
    items = [item for piece in pieces for item in members(piece)]
    if all(isinstance(piece, Unordered) and piece.kind == "set" for piece in pieces):
        return Unordered("set", tuple(items))
    return _as_excluded(items) or Unordered("union", tuple(items))


def _as_excluded(items: Sequence[Form]) -> Unordered | None:
    """Return the excluded points, if these open intervals cover the line except where they meet."""
    ends = [item.items for item in items if isinstance(item, Ordered) and item.brackets == "()"]
    if len(ends) != len(items) or any(len(both) != 2 for both in ends):
        return None
    high_of = {both[0]: both[1] for both in ends}
    points: list[Form] = [LOWEST]
    while points[-1] in high_of:
        points.append(high_of.pop(points[-1]))
    covers = points[-1] == HIGHEST and len(points) == len(items) + 1
    return Unordered("excluded", tuple(points[1:-1])) if covers else None


def intersection(conditions: Sequence[Form]) -> Form:
    excluded = [form for form in conditions if isinstance(form, Unordered) and form.kind == "excluded"]
    if len(excluded) == len(conditions):
        return Unordered("excluded", tuple(point for form in excluded for point in form.items))
    halves = [form for form in conditions if isinstance(form, Ordered) and form.is_interval]
    if len(halves) == 2:
        for lower, upper in (halves, halves[::-1]):
            if lower.items[1] == HIGHEST and upper.items[0] == LOWEST:
                whole = interval(lower.items[0], upper.items[1], lower.brackets[0] + upper.brackets[1])
                others = [form for form in conditions if form not in halves]
                return intersection([whole, *others]) if others else whole
    if len(halves) == len(excluded) == 1 and len(conditions) == 2 and len(excluded[0].items) == 1:
        (low, high), brackets, [point] = halves[0].items, halves[0].brackets, excluded[0].items
        if isinstance(point, str):
            return Unordered(
                "union", (interval(low, point, brackets[0] + ")"), interval(point, high, "(" + brackets[1]))
            )
    return Unordered("conditions", tuple(conditions))
