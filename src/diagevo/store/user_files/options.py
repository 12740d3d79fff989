"""Finds the options of multiple-choice questions in a user's rows, and the one that each answer means."""

import hashlib
import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase

from diagevo.base.console import warn
from diagevo.base.errors import InputError, OptionError
from diagevo.recipe.evaluation import FirstOption
from diagevo.store.user_files.rows import Row, clean_text, parsed_cell, text_in

_LISTS = ("options", "choices")
_WRONG_ONES = ("incorrect_answer_1", "incorrect_answer_2", "incorrect_answer_3")
_PREFIXES = ("option_", "option", "choice_", "choice", "op", "answer_", "answer", "")
_SERIES = [
    *([prefix + letter for letter in ascii_lowercase] for prefix in _PREFIXES),
    *([f"{prefix}{number}" for number in range(first, first + 26)] for prefix in _PREFIXES[:4] for first in (0, 1)),
]
_MEANINGS: dict[FirstOption, str] = {0: "counts from 0", 1: "counts from 1", "text": "is an option's text"}


@dataclass(frozen=True)
class Options:
    first: FirstOption | None = None  # what a number means as an answer
    columns: Sequence[str] = ()  # where each option has its own

    def found_in(self, rows: Iterable[Row], source: str, keys: Sequence[str], answer: str | None) -> "Options":
        """Decide for the whole file. `keys` are the columns that have no other role."""
        series = (list(takewhile(keys.__contains__, names)) for names in _SERIES)
        columns = [] if set(_LISTS) & set(keys) else next((names for names in series if len(names) > 1), [])
        found = replace(self, columns=columns)
        if columns[:1] == ["a"] and not found._are_options(rows, answer):
            warn(f"{source}: the columns {', '.join(columns)} are not shown as options, because the answers name none.")
            return self
        has_options = bool(columns or set(_LISTS) & set(keys))
        return found._numbered(rows, source, answer) if answer and has_options and self.first is None else found

    def _are_options(self, rows: Iterable[Row], answer: str | None) -> bool:
        """Columns named A and B may also be a question's data."""
        if len(self.columns) >= 4 or not answer:
            return len(self.columns) >= 3
        return all(re.fullmatch(r"\(?[A-Ca-c][).]?", str(row.cells.get(answer, "A")).strip()) for row in rows)

    def _numbered(self, rows: Iterable[Row], source: str, column: str) -> "Options":
        """Find the one meaning of a number that fits every row."""
        fitting, differ = list(_MEANINGS), set()
        for row in rows:
            answer = text_in(row.cells.get(column), row, column) if self.are_in(row) else ""
            if _number(answer) is not None and answer not in (options := self._by_label(row)):
                places = {first: _place(answer, list(options.values()), first) for first in fitting}
                if not (fitting := [first for first in fitting if places[first] is not None]):
                    raise InputError(
                        f"{row.place}: the answer {answer!r} is no option's text or position, in the way that the rows "
                        "before it are. Write the answers as letters."
                    )
                differ |= {(a, b) for a in fitting for b in fitting if places[a] != places[b]}
        if any(a in fitting and b in fitting for a, b in differ):
            meanings = " or ".join(_MEANINGS[first] for first in fitting)
            doubt = f"{source}: it is not clear whether a number in {column!r} {meanings}. Say which"
            raise OptionError(doubt, "first_option", " or ".join(map(str, fitting)))
        return replace(self, first=fitting[0])

    def are_in(self, row: Row) -> bool:
        return any(column in row.cells for column in (*_LISTS, *_WRONG_ONES, *self.columns))

    def read(self, row: Row, question: str, answer: str) -> tuple[tuple[str, ...], str]:
        """Return the options, and the letter of the answer if there is one."""
        if answer and all(column in row.cells for column in _WRONG_ONES):  # as in GPQA
            options = [text_in(row.cells[column], row, column) for column in _WRONG_ONES]
            rng = random.Random(hashlib.sha256(question.encode()).digest())  # every model must see the same order
            options.insert(position := int(rng.random() * 4), answer)
            return tuple(options), ascii_uppercase[position]
        if not answer and set(_WRONG_ONES) & set(row.cells):
            return (), ""
        by_label = self._by_label(row)
        options, label = list(by_label.values()), answer.strip("().").upper()
        place = list(by_label).index(label) if label in by_label else _place(answer, options, self.first)
        if answer and place is None:
            last = ascii_uppercase[len(options) - 1]
            raise InputError(
                f"{row.place}: the answer {answer!r} must be an option's letter (A to {last}), text or position."
            )
        return tuple(options), "" if place is None or not answer else ascii_uppercase[place]

    def _by_label(self, row: Row) -> dict[str, str]:
        """Return the options in their order, by the labels that the file gives them."""
        cell = parsed_cell(next((row.cells[column] for column in _LISTS if column in row.cells), None))
        if self.columns:
            last = max(place for place, column in enumerate(self.columns) if column in row.cells)
            if empty := [column for column in self.columns[:last] if column not in row.cells]:
                raise InputError(f"{row.place}: the option {empty[0]!r} is empty.")
            cell = [text_in(row.cells[column], row, column) for column in self.columns[: last + 1]]
        if type(cell) is list and all(isinstance(each, dict) and {"label", "text"} <= set(each) for each in cell):
            cell = {str(each["label"]): each["text"] for each in cell}
        elif isinstance(cell, dict) and all(type(cell.get(name)) is list for name in ("label", "text")):  # as in ARC
            cell = dict(zip(map(str, cell["label"]), cell["text"], strict=False))
        elif type(cell) is list and len(cell) <= len(ascii_uppercase):
            cell = dict(zip(ascii_uppercase, cell, strict=False))
        given = (
            {str(k).strip("(). ").upper(): v for k, v in cell.items() if v is not None}
            if isinstance(cell, dict)
            else {}
        )
        if not 2 <= len(given) <= len(ascii_uppercase) or any(isinstance(each, list | dict) for each in given.values()):
            raise InputError(f"""{row.place}: 'options' must be a list of 2 to 26 texts, such as ["red", "green"].""")
        return {label: clean_text(given[label]) for label in sorted(given, key=lambda label: (len(label), label))}


def _number(answer: str) -> int | None:
    return int(found[1]) if (found := re.fullmatch(r"([0-9]{1,9})(?:\.0)?", answer)) else None


def _place(answer: str, options: Sequence[str], first: FirstOption | None) -> int | None:
    if isinstance(first, int) and (number := _number(answer)) is not None:
        return number - first if 0 <= number - first < len(options) else None
    return options.index(answer) if options.count(answer) == 1 else None
