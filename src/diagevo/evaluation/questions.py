"""A question with its gold answer, and how the rows of benchmarks and of users' files become one."""

import hashlib
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from diagevo.base.errors import InputError
from diagevo.method.grading.extraction import final_box
from diagevo.method.grading.spelling import MAX_CHARACTERS
from diagevo.store.user_files.rows import Row, as_list, clean_text, column_key

Kind = Literal["math", "choice", "exact"]

# In each, the first that a file has is used.
QUESTION_COLUMNS = ("question", "problem", "input", "prompt", "query")
ANSWER_COLUMNS = (
    *("answer_letter", "answer", "final_answer", "correct_answer", "target", "gold", "gold_answer", "ground_truth"),
    *("reference", "label", "solution"),
)
_NO_VALUE = re.compile(r"(?i:nan|#?n/a|null)|#[A-Z/0]{3,6}[!?]")  # what pandas and spreadsheets leave in a cell
_LEAD_IN_COLUMNS = ("context", "body")
_OPTION_COLUMNS = ("options", "choices")
_WRONG_OPTION_COLUMNS = ("incorrect_answer_1", "incorrect_answer_2", "incorrect_answer_3")


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    kind: Kind = "math"
    options: tuple[str, ...] = ()

    @property
    def asked(self) -> str:
        options = "\n".join(
            f"{letter}. {option}" for letter, option in zip(ascii_uppercase, self.options, strict=False)
        )
        return f"{self.text}\n\n{options}" if options else self.text


@dataclass(frozen=True)
class Columns:
    """What the user named. What is left empty is found by its usual names."""

    question: Sequence[str] = ()
    answer: str | None = None

    def is_header(self, keys: Sequence[str]) -> bool:
        return all(self._find(keys))

    def question_in(self, keys: Sequence[str]) -> list[str]:
        question = [column_key(name) for name in self.question]
        if not question and (usual := next((name for name in QUESTION_COLUMNS if name in keys), None)):
            question = [*(name for name in _LEAD_IN_COLUMNS if name in keys), usual]
        return question * (set(question) <= set(keys))

    def _find(self, keys: Sequence[str]) -> tuple[list[str], str | None]:
        answers = [column_key(self.answer)] if self.answer else ANSWER_COLUMNS
        return self.question_in(keys), next((name for name in answers if name in keys), None)

    def found_in(self, rows: Sequence[Row], source: str) -> "Columns":
        """Choose the columns once for the whole file, so that a row without an answer does not take another column."""
        keys = list(dict.fromkeys(key for row in rows for key in row.cells))
        question, answer = self._find(keys)
        require_column(question, source, keys, "question", self.question, QUESTION_COLUMNS)
        require_column(answer, source, keys, "answer", [self.answer] if self.answer else [], ANSWER_COLUMNS)
        return Columns(question, answer)


def require_column(
    found: object, source: str, keys: Sequence[str], role: str, named: Sequence[str], usual: Sequence[str] = ()
) -> None:
    if not found:
        sought = " and ".join(map(repr, named)) or f"for the {role} (such as {', '.join(usual[:3])})"
        raise InputError(
            f"{source} has no column {sought}. Its filled columns are: {', '.join(keys)}. "
            f"Name the right one with --{role}-column."
        )


def read_question(row: Row, columns: Columns, kind: Kind | None = None) -> Question:
    """Read a row by the `columns` that were found in its file. Without a `kind`, a row with options is a choice."""
    assert columns.answer
    for column in (columns.question[-1], columns.answer):
        if column not in row.cells:
            raise InputError(f"{row.place}: {column!r} is empty.")
    text = " ".join(_text(row, column) for column in columns.question if column in row.cells)
    if kind == "choice" or (kind is None and any(c in row.cells for c in (*_OPTION_COLUMNS, *_WRONG_OPTION_COLUMNS))):
        return _choice(row, text, _text(row, columns.answer))
    if kind == "exact":
        return Question(text, _text(row, columns.answer), "exact")
    return Question(text, _math_answer(row, columns.answer))


def with_options(row: Row, text: str) -> Question:
    """Return a question that has no gold answer, with the row's options."""
    has_options = any(column in row.cells for column in _OPTION_COLUMNS)
    return Question(text, "", "choice", tuple(_options(row))) if has_options else Question(text, "")


def _text(row: Row, column: str) -> str:
    value = row.cells[column]
    if isinstance(value, str | int | float) or hasattr(value, "as_integer_ratio"):
        return clean_text(value)
    raise InputError(f"{row.place}: {column!r} must be text or a number.")


def _math_answer(row: Row, column: str) -> str:
    value = row.cells[column]
    items = as_list(value) if not isinstance(value, str) or re.match(r"""\s*\[\s*['"]""", value) else None
    if items is not None and len(items) != 1:
        raise InputError(
            f'{row.place}: {column!r} is a list of {len(items)}. Write one answer as text, such as "1, 2".'
        )
    answer = _text(Row(row.place, {column: items[0]}) if items else row, column)
    if "####" in answer:  # a worked solution, as GSM8K writes it
        answer = answer.rpartition("####")[2].strip()
    elif (boxed := final_box(answer)) is not None:
        answer = boxed
    elif column == "solution" and len(answer.split()) > 10:
        raise InputError(f"{row.place}: the solution has no \\boxed{{}} answer. Name the answers with --answer-column.")
    if not answer or len(answer) > MAX_CHARACTERS:
        raise InputError(f"{row.place}: {column!r} must hold a final answer, of 1 to {MAX_CHARACTERS:,} characters.")
    if _NO_VALUE.fullmatch(answer):
        raise InputError(
            f"{row.place}: {column!r} is {answer!r}, which is no answer. Mend the cell, or delete the row."
        )
    if row.may_have_decimal_commas and re.fullmatch(r"-?[\d.\s]*\d,\d+\W*", answer):
        raise InputError(
            f"{row.place}: in a file with semicolons, the comma of {answer!r} may be a decimal comma. "
            "Write decimals with a point, thousands without a separator, and a list with a space after each comma."
        )
    return re.sub(r"^(-?\d+)\.0$", r"\1", answer)


def _options(row: Row) -> list[str]:
    listed = as_list(next((row.cells[column] for column in _OPTION_COLUMNS if column in row.cells), None))
    if not listed or not 2 <= len(listed) <= len(ascii_uppercase) or any(isinstance(o, list | dict) for o in listed):
        raise InputError(f"""{row.place}: 'options' must be a list of 2 to 26 texts, such as ["red", "green"].""")
    return [clean_text(option) for option in listed]


def _choice(row: Row, text: str, answer: str) -> Question:
    if all(column in row.cells for column in _WRONG_OPTION_COLUMNS):  # GPQA, where the right one has its own column
        options = [_text(row, column) for column in _WRONG_OPTION_COLUMNS]
        rng = random.Random(hashlib.sha256(text.encode()).digest())  # every model must see the same order
        position = int(rng.random() * 4)
        options.insert(position, answer)
        return Question(text, ascii_uppercase[position], "choice", tuple(options))
    options = _options(row)
    letters = list(ascii_uppercase[: len(options)])
    letter = answer.strip("().").upper()
    if letter not in letters:
        # A number may be a position from 0, a position from 1, or an option's text.
        if options.count(answer) != 1 or (answer.isdigit() and int(answer) <= len(options)):
            raise InputError(f"{row.place}: the answer {answer!r} must be an option's letter, A to {letters[-1]}.")
        letter = letters[options.index(answer)]
    return Question(text, letter, "choice", tuple(options))
