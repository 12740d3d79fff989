"""A question with its gold answer, and how the rows of benchmarks and of users' files become one."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_uppercase
from typing import Any

from diagevo.base.errors import InputError
from diagevo.evaluation.options import Options
from diagevo.method.problem import Problem, info_from
from diagevo.store.user_files.info import info_of, text_columns
from diagevo.store.user_files.other_tools import TRAINING_RESPONSE
from diagevo.store.user_files.rows import Row, as_list, clean_text, column_key, text_in
from diagevo.tasks.grading.extraction import final_box
from diagevo.tasks.grading.spelling import MAX_CHARACTERS
from diagevo.tasks.programs.questions import Program
from diagevo.tasks.programs.values import NO_VALUE, literal
from diagevo.tasks.subjects import INSTRUCTIONS, Kind

# In each, the first that a file has is used.
QUESTION_COLUMNS = ("question", "problem", "input", "prompt", "query", "instruction")
ANSWER_COLUMNS = (
    *("answer_letter", "answer", "final_answer", "correct_answer", "target", "gold", "gold_answer", "ground_truth"),
    *("reference", "label", "solution", "gts", "answerkey", "answer_key", "answer_index", "answer_idx"),
)
_NO_VALUE = re.compile(r"(?i:nan|#?n/a|null)|#[A-Z/0]{3,6}[!?]")  # what pandas and spreadsheets leave in a cell
_LEAD_IN_COLUMNS = ("context", "body")
PROGRAM_COLUMNS = ["code", "input"]  # as in CRUXEval, where `output` is the function's value for that input


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    kind: Kind = "math"
    options: tuple[str, ...] = ()
    info: str | None = None  # the row's other columns as JSON, if it was read for a checker
    passage: str | None = None  # only a held-out problem has these two
    solution: str | None = None

    def stored(self) -> dict[str, Any]:
        """Return its fields. Absent ones are left out, because files of responses are named after the rest."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> "Question":
        return replace(cls(**fields), options=tuple(fields["options"]))

    @property
    def protocol_prompt(self) -> str:
        return f"{self.asked}\n\n{INSTRUCTIONS[self.kind]}"

    @property
    def problem(self) -> Problem:
        """The question for a solver's own prompt, which asks for a box and does not mention letters."""
        text = self.protocol_prompt if self.options else self.asked
        return Problem(text, self.answer or None, self.passage, self.solution, info_from(self.info))

    @classmethod
    def of(cls, problem: Problem) -> "Question":
        info = json.dumps(problem.info)
        return cls(problem.question, problem.answer or "", "math", (), info, problem.passage, problem.solution)

    @property
    def asked(self) -> str:
        options = "\n".join(
            f"{letter}. {option}" for letter, option in zip(ascii_uppercase, self.options, strict=False)
        )
        is_in_text = "".join(self.options) == ascii_uppercase[: len(self.options)]  # then only their letters are known
        return self.text if is_in_text else f"{self.text}\n\n{options}"


@dataclass(frozen=True)
class Columns:
    """What the user named. What is left empty is found by its usual names."""

    question: Sequence[str] = ()
    answer: str | None = None
    options: Options = field(default_factory=Options)
    # A checker needs no answer, and is given the other columns. Then `target` or `a` may mean anything.
    for_checker: bool = False
    texts: frozenset[str] = frozenset()  # the other columns that hold text, in a sheet
    hidden: Sequence[str] = ()  # those that a checker is not given, such as the responses

    def is_header(self, keys: Sequence[str]) -> bool:
        if self.for_checker:
            return bool(self.question_in(keys))
        return all(self._find([*keys, *([TRAINING_RESPONSE] if "instruction" in keys else [])]))

    def question_in(self, keys: Sequence[str]) -> list[str]:
        question = [column_key(name) for name in self.question]
        if not question and "code" in keys and set(keys) & {*QUESTION_COLUMNS, *ANSWER_COLUMNS} == {"input"}:
            return PROGRAM_COLUMNS
        if not question and (usual := next((name for name in QUESTION_COLUMNS if name in keys), None)):
            question = [*(name for name in _LEAD_IN_COLUMNS if name in keys), usual]
        return question * (set(question) <= set(keys))

    def _find(self, keys: Sequence[str]) -> tuple[list[str], str | None]:
        answers = [column_key(self.answer)] if self.answer else (*ANSWER_COLUMNS, TRAINING_RESPONSE)
        if self.question_in(keys) == PROGRAM_COLUMNS and not self.answer:
            answers = ["output"]
        if self.for_checker and not self.answer:
            answers = ["answer"]
        return self.question_in(keys), next((name for name in answers if name in keys), None)

    def found_in(self, rows: Sequence[Row], source: str, needs_answer: bool = True) -> "Columns":
        """Choose the columns once for the whole file, so that a row without an answer does not take another column."""
        keys = list(dict.fromkeys(key for row in rows for key in row.cells))
        question, answer = self._find(keys)
        require_column(question, source, keys, "question", self.question, QUESTION_COLUMNS)
        if (needs_answer and not self.for_checker) or self.answer:
            require_column(answer, source, keys, "answer", [self.answer] if self.answer else [], ANSWER_COLUMNS)
        return replace(self, question=question, answer=answer).with_others(rows, source, keys)

    def with_others(self, rows: Iterable[Row], source: str, keys: Sequence[str]) -> "Columns":
        """Decide what the columns mean that hold neither the question nor the answer."""
        if self.for_checker:
            return replace(self, texts=text_columns(rows, (*self.question, self.answer or "", *self.hidden)))
        free = [key for key in keys if key not in (*self.question, self.answer)]
        return replace(self, options=self.options.found_in(rows, source, free, self.answer))


def require_column(
    found: object, source: str, keys: Sequence[str], role: str, named: Sequence[str], usual: Sequence[str] = ()
) -> None:
    if not found:
        sought = " and ".join(map(repr, named)) or f"for the {role} (such as {', '.join(usual[:3])})"
        raise InputError(
            f"{source} has no column {sought}. Its filled columns are: {', '.join(keys)}. "
            f"Name the right one with --{role}-column."
        )


def read_question(row: Row, columns: Columns, kind: Kind | None = None, needs_answer: bool = True) -> Question:
    """Read a row by the `columns` that were found in its file. Without a `kind`, a row with options is a choice."""
    if columns.for_checker:
        return _for_checker(row, columns)
    if columns.question == PROGRAM_COLUMNS and re.search(r"^def ", str(row.cells.get("code")), re.MULTILINE):
        return _about_a_program(row, columns.answer or "", needs_answer)
    parts = [text_in(row.cells.get(name), row, name, "user") for name in columns.question]
    text, column = " ".join(filter(None, parts)), columns.answer or ""
    if not parts[-1] or (needs_answer and column not in row.cells):
        raise InputError(f"{row.place}: {column if parts[-1] else columns.question[-1]!r} is empty.")
    if kind == "choice" or (kind is None and columns.options.are_in(row)):
        options, letter = columns.options.read(row, text, _text(row, column))
        return Question(text, letter, "choice", options)
    if kind == "exact":
        return Question(text, _text(row, column), "exact")
    return Question(text, _math_answer(row, column) if column in row.cells else "")


def _for_checker(row: Row, columns: Columns) -> Question:
    """The answer is taken as it is written, since only the checker knows what it means."""
    question = read_question(row, Columns(columns.question), needs_answer=False)
    answer = row.cells.get(columns.answer or "", "")
    info = info_of(row, (columns.question[-1], columns.answer or "", *columns.hidden), columns.texts)
    text = json.dumps(answer, default=str) if isinstance(answer, list | dict) else clean_text(answer)
    return replace(question, answer=text, info=json.dumps(info))


def worked_solution(row: Row, answer_column: str | None) -> str | None:
    """Return the row's worked solution. GSM8K keeps it in its answers, and MATH beside them."""
    if answer_column is None or answer_column not in row.cells:
        return None
    cells = (row.cells.get(column) for column in (answer_column, "solution"))
    worked = (cell for cell in cells if isinstance(cell, str) and len(cell.split()) > 5)
    return next((clean_text(cell) for cell in worked if re.search(r"####|\\boxed", cell)), None)


def _about_a_program(row: Row, column: str, needs_answer: bool) -> Question:
    code, arguments, value = (clean_text(row.cells.get(name, "")) for name in (*PROGRAM_COLUMNS, column))
    if (needs_answer or value) and literal(value) is NO_VALUE:
        raise InputError(f"{row.place}: {column!r} must be a Python literal, such as [1, 2] or 'text' with its quotes.")
    names = re.findall(r"^def (\w+)", code, re.MULTILINE)
    return Question(Program(code, f"{'f' if 'f' in names else names[-1]}({arguments})").question, value, "python")


def _text(row: Row, column: str) -> str:
    return text_in(row.cells.get(column), row, column)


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
    elif column in ("solution", TRAINING_RESPONSE) and len(answer.split()) > 10:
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
