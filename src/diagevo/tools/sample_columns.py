"""Works out which columns of a file hold the questions, the responses and the gold answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from diagevo.base.errors import InputError
from diagevo.evaluation.questions import ANSWER_COLUMNS, QUESTION_COLUMNS, Columns, require_column
from diagevo.method.settings import Settings, Several, Text
from diagevo.store.user_files.rows import Row, as_list, clean_text, column_key

_ONE = ("response", "completion", "output", "generation", "sample", "model_response", "model_output", "prediction")
_SEVERAL = tuple(f"{name}s" for name in _ONE)
_GOLD = tuple(name for name in ANSWER_COLUMNS if name != "label")  # beside a response, that is usually its mark


class Reading(Settings):
    """How samples are read. These are flags of `filter` and `diagnose`; a column that is not named is guessed."""

    question_column: Several = []
    response_column: Several = []
    answer_column: Text | None = None
    id_column: Text | None = None
    ignore_gold: bool = False
    answer_marker: Several = []
    answer_pattern: str | None = None

    def is_header(self, keys: Sequence[str]) -> bool:
        return bool(Columns(self.question_column).question_in(keys) and self._responses_in(keys))

    def _responses_in(self, keys: Sequence[str]) -> list[str]:
        if named := [column_key(name) for name in self.response_column]:
            return named * (set(named) <= set(keys))
        for name in (*_SEVERAL, *_ONE):
            if found := [name] * (name in keys) or [key for key in keys if re.fullmatch(rf"{name}_?\d+", key)]:
                return found
        return []

    def layout_of(self, rows: Sequence[Row], source: str) -> "Layout":
        keys = list(dict.fromkeys(key for row in rows for key in row.cells))
        question, responses = Columns(self.question_column).question_in(keys), self._responses_in(keys)
        require_column(question, source, keys, "question", self.question_column, QUESTION_COLUMNS)
        require_column(
            responses, source, keys, "response", self.response_column, ("responses", "response", "completion")
        )
        for role, name in (("answer", self.answer_column), ("id", self.id_column)):
            require_column(not name or column_key(name) in keys, source, keys, role, [name or ""])
        golds = (
            [column_key(self.answer_column)]
            if self.answer_column
            else [name for name in _GOLD if name not in responses]
        )
        gold = None if self.ignore_gold else next((name for name in golds if name in keys), None)
        lists = {column for column in responses if _holds_lists(rows, column)}
        return Layout(question, responses, lists, gold, self.id_column and column_key(self.id_column))


def _holds_lists(rows: Sequence[Row], column: str) -> bool:
    """Decide for the whole file whether a column holds lists, because one response may well read "[1, 2]"."""
    cells = [_as_messages(row.cells[column]) for row in rows if column in row.cells]
    if any(type(cell) is list for cell in cells):
        return not all(_is_conversation(cell) for cell in cells)
    opening = r"\s*\[" if column in _SEVERAL else r"""\s*\[\s*(['"]|\{\s*['"])"""
    return 2 * sum(isinstance(cell, str) and bool(re.match(opening, cell)) for cell in cells) > len(cells)


def _as_messages(cell: Any) -> Any:
    """Parse chat messages that a CSV cell holds as text. Any other cell stays as it is."""
    is_messages = isinstance(cell, str) and re.match(r"""\s*\[\s*\{\s*['"](role|content)['"]""", cell)
    return (is_messages and as_list(cell)) or cell


def _is_conversation(value: Any) -> bool:
    is_messages = type(value) is list and all(isinstance(item, dict) and "role" in item for item in value)
    return is_messages and any(item["role"] != "assistant" for item in value)


@dataclass(frozen=True)
class Layout:
    question: list[str]
    responses: list[str]
    lists: set[str]  # those of `responses` whose cells are lists
    gold: str | None
    id: str | None

    def describe(self) -> str:
        gold = f"gold answer: {self.gold}" if self.gold else "no gold answers"
        return f"question: {' + '.join(self.question)}; responses: {', '.join(self.responses)}; {gold}"

    def question_of(self, row: Row) -> str:
        parts = [_text(row.cells[name], row, name, "user") for name in self.question if name in row.cells]
        if self.question[-1] not in row.cells or not parts[-1]:
            raise InputError(f"{row.place}: {self.question[-1]!r} is empty.")
        return " ".join(parts)

    def responses_of(self, row: Row) -> list[str]:
        """An empty response counts: the model said nothing. An empty cell among several columns is no response."""
        found: list[str] = []
        for column in self.responses:
            value = row.cells.get(column)
            if column not in self.lists:
                found += [_text(value, row, column)] * (value is not None or len(self.responses) == 1)
            elif (items := [] if value is None else as_list(value)) is None:
                raise InputError(f"""{row.place}: {column!r} must be a list, such as ["first", "second"].""")
            else:
                found += [_text(item, row, column) for item in items]
        return found


def _text(value: Any, row: Row, column: str, role: str = "assistant") -> str:
    """Return the text of a string, a number or a message. Of a list of messages, the last by `role` counts."""
    value = _as_messages(value)
    if type(value) is list and value and all(isinstance(item, dict) for item in value):
        value = next((item for item in reversed(value) if item.get("role", role) == role), value)
    if isinstance(value, dict):
        value = next((value[key] for key in ("content", "text") if key in value), value)
    if value is not None and not isinstance(value, str) and not hasattr(value, "as_integer_ratio"):
        raise InputError(f"{row.place}: {column!r} must hold text, or messages with a 'content'.")
    return "" if value is None else clean_text(value)
