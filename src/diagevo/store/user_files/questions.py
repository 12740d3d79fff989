"""A question with its gold answer, and how the rows of benchmarks and of users' files become one."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Any

from diagevo.base.errors import InputError, OptionError
from diagevo.method.problem import ALIASES, Problem, info_from
from diagevo.store.user_files.columns import CODE, LEAD_INS, Columns
from diagevo.store.user_files.info import as_json, info_of
from diagevo.store.user_files.other_tools import TRAINING_RESPONSE
from diagevo.store.user_files.rows import Row, as_list, clean_text, question_in, text_in
from diagevo.tasks.grading.extraction import final_box
from diagevo.tasks.grading.spelling import MAX_CHARACTERS
from diagevo.tasks.programs.rows import program_of
from diagevo.tasks.programs.values import NO_VALUE, literal
from diagevo.tasks.subjects import INSTRUCTIONS, Kind

_NO_VALUE = re.compile(r"(?i:nan|#?n/a|null)|#[A-Z/0]{3,6}[!?]")  # what pandas and spreadsheets leave in a cell
_ALIAS_LISTS = ("golden_answers", "answers_text")  # any other list may as well be the parts of one answer


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    kind: Kind = "math"
    options: tuple[str, ...] = ()
    info: str | None = None  # the row's other columns as JSON for a checker, or else the answer's aliases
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


def read_question(row: Row, columns: Columns, kind: Kind | None = None) -> Question:
    """Read a row by the `columns` that were found in its file. Without a `kind`, a row with options is a choice."""
    if columns.for_checker:
        return _for_checker(row, columns)
    *before, last = columns.question
    column, needs_answer = columns.answer or "", columns.needs == "answers"
    if before and before[0] in CODE and re.search(r"^def ", str(row.cells.get(before[0])), re.MULTILINE):
        return _about_a_program(row, before[0], column, needs_answer)
    asked = question_in(row.cells.get(last), row, last, columns.systems_differ)
    if not asked or (needs_answer and column not in row.cells):
        raise InputError(f"{row.place}: {column if asked else last!r} is empty.")
    parts = {name: "\n".join(filter(None, _texts_in(row.cells.get(name), row, name))) for name in before}
    # A prompt may already hold its passage.
    text = " ".join([*(part for n, part in parts.items() if part and not (n in LEAD_INS and part in asked)), asked])
    if kind == "choice" or (kind is None and columns.options.are_in(row)):
        options, letter = columns.options.read(row, text, _text(row, column))
        return Question(text, letter, "choice", options)
    if kind == "exact":
        return Question(text, _text(row, column), "exact")
    answers = [_math_answer(value, row, column) for value in _aliases(row, column)] or [""]
    if needs_answer and not answers[0]:
        raise InputError(f"{row.place}: {column!r} is empty.")
    return Question(text, answers[0], info=json.dumps({ALIASES: answers}) if len(set(answers)) > 1 else None)


def _texts_in(cell: Any, row: Row, column: str) -> Iterator[str]:
    """Go down through a context's lists and records. HotpotQA has its titles and their sentences side by side."""
    if isinstance(cell, dict):
        lengths = {len(each) if type(each) is list else None for each in cell.values()}
        cell = list(zip(*cell.values(), strict=True) if len(lengths) == 1 and None not in lengths else cell.values())
    if isinstance(cell, list | tuple):
        words = (item for item in cell if type(item) in (str, list, tuple, dict))  # the rest are ids and marks
        yield from (text for item in words for text in _texts_in(item, row, column))
    else:
        yield text_in(cell, row, column, "user")


def _aliases(row: Row, column: str) -> list[Any]:
    """Return the row's answer, and then each other one that is right too."""
    cell, others = row.cells.get(column), as_list(row.cells.get(f"{column}_aliases") or row.cells.get("aliases")) or []
    if isinstance(cell, dict) and (names := [name for name in ("value", "target", "text", "aliases") if name in cell]):
        found = [each for name in names for each in (cell[name] if type(cell[name]) is list else [cell[name]])]
    else:
        found = (column in _ALIAS_LISTS and as_list(cell)) or [cell]
    found = [each for each in found if each not in (None, "", [])]
    return found and [*found, *filter(None, others)]


def _for_checker(row: Row, columns: Columns) -> Question:
    """The answer is taken as it is written, since only the checker knows what it means."""
    question = read_question(row, Columns(columns.question, needs="questions", systems_differ=columns.systems_differ))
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


def _about_a_program(row: Row, code_column: str, column: str, needs_answer: bool) -> Question:
    """A cell of text is Python as it stands. Any other is one value, with its JSON types."""
    cells = [row.cells.get(name, "") for name in ("input", column)]
    arguments, value = (clean_text(cell if isinstance(cell, str) else repr(as_json(cell))) for cell in cells)
    if (needs_answer or value) and literal(value) is NO_VALUE:
        raise InputError(f"{row.place}: {column!r} must be a Python literal, such as [1, 2] or 'text' with its quotes.")
    code = clean_text(row.cells[code_column])
    code = "\n".join([*(str(line) for line in as_list(row.cells.get("imports")) or () if str(line) not in code), code])
    function = row.cells.get("function_name") or row.cells.get("entry_point")
    try:
        program = program_of(code, arguments, function and clean_text(function), isinstance(cells[0], list | dict))
    except ValueError as doubt:
        raise InputError(f"{row.place}: {doubt}.") from None
    return Question(program.question, value, "python")


def _text(row: Row, column: str) -> str:
    return text_in(row.cells.get(column), row, column)


def _math_answer(value: Any, row: Row, column: str) -> str:
    items = as_list(value) if not isinstance(value, str) or re.match(r"""\s*\[\s*['"]""", value) else None
    if items is not None and len(items) != 1:
        raise InputError(
            f'{row.place}: {column!r} is a list of {len(items)}. Write one answer as text, such as "1, 2", or '
            'give answers that are each right as {"aliases": [...]}.'
        )
    answer = text_in(items[0] if items else value, row, column)
    if "####" in answer:  # a worked solution, as GSM8K writes it
        answer = answer.rpartition("####")[2].strip()
    elif (boxed := final_box(answer)) is not None:
        answer = boxed
    elif column in ("solution", TRAINING_RESPONSE) and len(answer.split()) > 10:
        raise OptionError(f"{row.place}: the solution has no \\boxed{{}} answer. Name the answers", "answer_column")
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
