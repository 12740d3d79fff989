"""Works out which columns of a file hold the questions, the responses and the gold answers."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from diagevo.base.errors import InputError
from diagevo.evaluation.options import Options
from diagevo.evaluation.questions import ANSWER_COLUMNS, PROGRAM_COLUMNS, QUESTION_COLUMNS, Columns, require_column
from diagevo.method.settings import Settings, Several, Text
from diagevo.recipe.evaluation import FirstOption
from diagevo.store.user_files.rows import Row, as_list, as_messages, column_key, text_in
from diagevo.store.user_files.sources import Rows

_ONE = ("response", "completion", "output", "generation", "sample", "model_response", "model_output", "prediction")
_SEVERAL = tuple(f"{name}s" for name in _ONE)
_USUAL = re.compile(rf"(?:{'|'.join(_ONE)})s?(?:_?\d+)?")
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
    requests: Text | None = None
    split: Text | None = None
    subset: Text | None = None
    first_option: FirstOption | None = None

    def is_header(self, keys: Sequence[str]) -> bool:
        return bool(Columns(self.question_column).question_in(keys) and self._responses_in(keys))

    def _responses_in(self, keys: Sequence[str]) -> list[str]:
        if named := [column_key(name) for name in self.response_column]:
            return named * (set(named) <= set(keys))
        for name in (*_SEVERAL, *_ONE):
            if found := [name] * (name in keys) or [key for key in keys if re.fullmatch(rf"{name}_?\d+", key)]:
                return found
        return []

    def _survey(self, rows: Rows) -> dict[str, Counter[str]]:
        """Return the filled columns. For those that may hold responses, count the kinds of their cells."""
        kinds: dict[str, Counter[str]] = defaultdict(Counter)
        named = set(map(column_key, self.response_column))
        for row in rows:
            for key, cell in row.cells.items():
                counts = kinds[key]
                if key in named or _USUAL.fullmatch(key):
                    counts[_kind(cell, key)] += 1
        return kinds

    def layout_of(self, rows: Rows, for_checker: bool = False) -> "Layout":
        source, keys = str(rows), list(kinds := self._survey(rows))
        question, responses = Columns(self.question_column).question_in(keys), self._responses_in(keys)
        require_column(question, source, keys, "question", self.question_column, QUESTION_COLUMNS)
        if rows.tool in ("lm-evaluation-harness", "lighteval") and "responses" not in keys and not self.response_column:
            raise InputError(f"{source} has no responses: its task scores the options by their likelihood.")
        require_column(
            responses, source, keys, "response", self.response_column, ("responses", "response", "completion")
        )
        for role, name in (("answer", self.answer_column), ("id", self.id_column)):
            require_column(not name or column_key(name) in keys, source, keys, role, [name or ""])
        golds = [column_key(self.answer_column)] if self.answer_column else [g for g in _GOLD if g not in responses]
        if question == PROGRAM_COLUMNS and not self.answer_column and "output" not in responses:
            golds = ["output"]
        if for_checker and not self.answer_column:
            golds = ["answer"]
        gold = None if self.ignore_gold else next((name for name in golds if name in keys), None)
        # This is decided for the whole file, because one response may well read "[1, 2]".
        lists = {
            name for name in responses if kinds[name]["list"] or 2 * kinds[name]["list as text"] > kinds[name].total()
        }
        columns = Columns(
            question, gold, Options(self.first_option), for_checker, hidden=[*responses, *golds, "cause_ids"]
        )
        columns = columns.with_others(rows, source, [key for key in keys if key not in responses])
        return Layout(columns, responses, lists, self.id_column and column_key(self.id_column))


def _kind(cell: Any, column: str) -> str:
    if type(cell := as_messages(cell)) is list:
        is_messages = all(isinstance(item, dict) and "role" in item for item in cell)
        return "conversation" if is_messages and any(item["role"] != "assistant" for item in cell) else "list"
    opening = r"\s*\[" if column in _SEVERAL else r"""\s*\[\s*(['"]|\{\s*['"])"""
    return "list as text" if isinstance(cell, str) and re.match(opening, cell) else "text"


@dataclass(frozen=True)
class Layout:
    columns: Columns
    responses: list[str]
    lists: set[str]  # those of `responses` whose cells are lists
    id: str | None

    def describe(self) -> str:
        question, gold, options = self.columns.question, self.columns.answer, self.columns.options.columns
        parts = [f"question: {' + '.join(question)}", *[f"options: {', '.join(options)}"] * bool(options)]
        return "; ".join(
            [*parts, f"responses: {', '.join(self.responses)}", f"gold answer: {gold}" if gold else "no gold answers"]
        )

    def responses_of(self, row: Row) -> list[str]:
        """An empty response counts: the model said nothing. An empty cell among several columns is no response."""
        found: list[str] = []
        for column in self.responses:
            value = row.cells.get(column)
            if column not in self.lists:
                found += [text_in(value, row, column)] * (value is not None or len(self.responses) == 1)
            elif value is None and column in _SEVERAL and (one := column.removesuffix("s")) in row.cells:
                found.append(text_in(row.cells[one], row, one))  # among rows with lists, this has one response
            elif (items := [] if value is None else as_list(value)) is None:
                raise InputError(f"""{row.place}: {column!r} must be a list, such as ["first", "second"].""")
            else:
                found += [text_in(item, row, column) for item in items]
        return found
