"""Defines the forms that an answer can take. A plain string is a single quantity or a phrase."""

from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Unordered:
    """A bare list, a set in braces, a union of intervals and points, conditions that all hold, or excluded points."""

    kind: Literal["list", "set", "union", "conditions", "excluded"]
    items: tuple["Form", ...]


@dataclass(frozen=True)
class Ordered:
    """A tuple or an interval, which "(1, 2)" does not tell apart; or the terms of a ratio, with ":" for brackets."""

    brackets: str
    items: tuple["Form", ...]
    is_interval: bool = False  # for certain


@dataclass(frozen=True)
class Matrix:
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Relation:
    """An equation, an inequality or a chain of them. It never has a "greater than"."""

    signs: tuple[str, ...]
    sides: tuple[str, ...]


@dataclass(frozen=True)
class Named:
    """The value or range of something: `x = 3`, `(x, y) = (1, 2)`, `x < 3`, "Ana: 7"."""

    names: tuple[str, ...]
    value: "Form"
    relation: Relation | None = None  # as it was written


@dataclass(frozen=True)
class Qualified:
    """An answer with a remark that another may leave out, such as "for all x"."""

    value: "Form"
    remark: str


@dataclass(frozen=True)
class Choice:
    letter: str
    content: "Form | None" = None


Form: TypeAlias = str | Unordered | Ordered | Matrix | Relation | Named | Qualified | Choice
