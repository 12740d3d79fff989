"""Decides, once for a whole file, which columns hold the questions, answers, responses and texts."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from diagevo.base.errors import InputError, OptionError
from diagevo.store.user_files.info import text_columns
from diagevo.store.user_files.options import Options
from diagevo.store.user_files.other_tools import CHAT_ENDING, TRAINING_RESPONSE, awaits_reply
from diagevo.store.user_files.rows import QUESTIONS, Row, as_list, as_messages, column_key, text_in, turns_in
from diagevo.tasks.programs.values import parsed

# In each, the first that a file has is used.
_QUESTIONS = (*QUESTIONS[:2], "input", *QUESTIONS[2:], "instruction")
_ANSWERS = (
    *("answer_letter", "answer", "final_answer", "correct_answer", "target", "gold", "gold_answer", "ground_truth"),
    *("reference", "label", "solution", "gts", "answerkey", "answer_key", "answer_index", "answer_idx"),
    *("golden_answers", "answers_text"),
)
TEXTS = (
    *("text", "content", "document", "passage", "context", "page_content", "body", "markdown", "article"),
    *("abstract", "paragraph", "paragraphs", "data"),
)
_ONE = ("response", "completion", "output", "generation", "sample", "model_response", "model_output", "prediction")
_SEVERAL = tuple(f"{name}s" for name in _ONE)
_RESPONSE = re.compile(rf"(?:{'|'.join(_ONE)})s?(?:_?\d+)?")
# All of these come before the question.
LEAD_INS = ("context", "body", "passage", "article", "paragraph", "paragraphs", "story", "premise")
CODE = ("code", "snippet")  # beside `input`, as in CRUXEval, where `output` is the function's value


def first_of(names: Iterable[str], keys: Collection[str]) -> str | None:
    return next((name for name in names if name in keys), None)


def lacking(source: object, keys: Collection[str], role: str, named: Sequence[str], usual: Sequence[str]) -> InputError:
    sought = " and ".join(map(repr, named)) or f"for the {role} (such as {', '.join(usual[:3])})"
    text = f"{source} has no column {sought}. Its filled columns are: {', '.join(keys)}. Name the right one"
    return OptionError(text, "column" if role == "text" else f"{role}_column")


@dataclass(frozen=True)
class Columns:
    """Starts as what the user named. `found_in` fills in the rest by the usual names."""

    question: Sequence[str] = ()
    answer: str | None = None
    options: Options = field(default_factory=Options)
    # A checker needs no answer, and is given the other columns. Then `target` or `a` may mean anything.
    for_checker: bool = False
    needs: Literal["questions", "answers", "responses"] = "answers"
    responses: Sequence[str] = ()
    id: str | None = None
    ignores_answer: bool = False
    verdicts: Sequence[str] = ()  # where a log may say whether its responses are right, and then where it does

    lists: Collection[str] = ()  # those of `responses` whose cells are lists
    texts: frozenset[str] = frozenset()  # the other columns that hold text, in a sheet
    hidden: Sequence[str] = ()  # those that a checker is not given, such as the responses
    systems_differ: bool = False  # then a chat's system message is part of its question

    def is_header(self, keys: Sequence[str]) -> bool:
        if not (question := self._question_in(keys)):
            return False
        if self.needs == "answers" and not self.for_checker:
            return "instruction" in keys or bool(first_of(self._answers(question, ()), keys))
        return self.needs != "responses" or bool(self._responses_in(keys))

    def _question_in(self, keys: Collection[str], looks_like_call: bool = False) -> list[str]:
        if named := [column_key(name) for name in self.question]:
            return named * (set(named) <= set(keys))
        usual, code = first_of(_QUESTIONS, keys), first_of(CODE, keys)
        # Beside an answer, the code may also be the solution of a question in words.
        if code and set(keys) & set(_QUESTIONS) == {"input"} and (looks_like_call or not first_of(_ANSWERS, keys)):
            return [code, "input"]
        return [*(name for name in LEAD_INS if name in keys), usual] if usual else []

    def _responses_in(self, keys: Collection[str]) -> list[str]:
        if named := [column_key(name) for name in self.responses]:
            return named * (set(named) <= set(keys))
        for name in (*_SEVERAL, *_ONE):
            if found := [name] * (name in keys) or [key for key in keys if re.fullmatch(rf"{name}_?\d+", key)]:
                return found
        # In a log with verdicts and no other response, the answer is the model's.
        return [name for name in ("reply", "answer") if name in keys][:1] if first_of(self.verdicts, keys) else []

    def _answers(self, question: Sequence[str], responses: Sequence[str]) -> list[str]:
        if self.answer or self.for_checker:
            return [column_key(self.answer or "answer")]
        names = ["output"] * (question[0] in CODE) + [*_ANSWERS, TRAINING_RESPONSE]
        # Beside a response, a label is usually its mark.
        return [name for name in names if not responses or name not in (*responses, "label", TRAINING_RESPONSE)]

    def found_in(self, rows: Iterable[Row], source: object) -> "Columns":
        """Choose for the whole file, so that a row without an answer does not take another column."""
        kinds, systems, looks_like_call = self._survey(rows)
        keys = list(kinds)
        question = self._question_in(keys, looks_like_call)
        if not question and not self.question and self.needs == "questions":
            question = [key for key in keys if key in ("text", "questions")][:1]
        if not question:
            raise lacking(source, keys, "question", self.question, _QUESTIONS)
        responses = self._responses_in(keys) if self.needs == "responses" else []
        if self.needs == "responses" and not responses:
            if "resps" in keys or "doc_query" in keys:
                raise InputError(f"{source} has no responses: its task scores the options by their likelihood.")
            if not self.responses and any(map(awaits_reply, rows)):
                text = f"{source} has no responses. {CHAT_ENDING} If a column has them, name it"
                raise OptionError(text, "response_column")
            raise lacking(source, keys, "response", self.responses, ("responses", *_ONE))
        answers = self._answers(question, responses)
        answer = first_of(answers, keys)
        if not answer and (self.answer or (self.needs == "answers" and not self.for_checker)):
            raise lacking(source, keys, "answer", [self.answer] if self.answer else [], _ANSWERS)
        if self.id and column_key(self.id) not in keys:
            raise lacking(source, keys, "id", [self.id], ())
        answer = None if self.ignores_answer else answer
        hidden = [*responses, *answers, "cause_ids"] if responses else []
        taken = (*question, answer or "", *hidden)
        free = [key for key in keys if key not in (*question, answer, *responses)]
        return replace(
            self,
            question=question,
            answer=answer,
            responses=responses,
            verdicts=[name for name in self.verdicts if name in keys][:1],
            id=self.id and column_key(self.id),
            # One response may well read "[1, 2]".
            lists={n for n in responses if kinds[n]["list"] or 2 * kinds[n]["list as text"] > kinds[n].total()},
            hidden=hidden,
            texts=text_columns(rows, taken) if self.for_checker else frozenset(),
            options=self.options if self.for_checker else self.options.found_in(rows, str(source), free, answer),
            systems_differ=len(systems[question[-1]]) > 1,
        )

    def _survey(self, rows: Iterable[Row]) -> tuple[dict[str, Counter[str]], dict[str, set[str]], bool]:
        """Return the filled columns with their kinds of cells, some system messages, and whether inputs are code."""
        kinds: dict[str, Counter[str]] = defaultdict(Counter)
        systems: dict[str, set[str]] = defaultdict(set)
        named, asking = set(map(column_key, self.responses)), {*_QUESTIONS, *map(column_key, self.question)}
        looks_like_call = True
        for row in rows:
            for key, cell in row.cells.items():
                counts = kinds[key]
                if self.needs == "responses" and (key in named or _RESPONSE.fullmatch(key)):
                    counts[_kind(cell, key)] += 1
                if key in asking and len(systems[key]) < 2:
                    systems[key].update(text for role, text in turns_in(cell, row, key) if role == "system")
            if looks_like_call and (code := first_of(CODE, row.cells)):
                is_code = "def " in str(row.cells[code])
                looks_like_call = is_code and bool(parsed(f"f({str(row.cells.get('input', ''))[:20_000]})"))
        return kinds, systems, looks_like_call

    def describe(self) -> str:
        options, gold = self.options.columns, f"gold answer: {self.answer}" if self.answer else "no gold answers"
        parts = [f"question: {' + '.join(self.question)}", *[f"options: {', '.join(options)}"] * bool(options)]
        return "; ".join([*parts, f"responses: {', '.join(self.responses)}", gold])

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


def _kind(cell: Any, column: str) -> str:
    if type(cell := as_messages(cell)) is list:
        is_messages = all(isinstance(item, dict) and "role" in item for item in cell)
        return "conversation" if is_messages and any(item["role"] != "assistant" for item in cell) else "list"
    opening = r"\s*\[" if column in _SEVERAL else r"""\s*\[\s*(['"]|\{\s*['"])"""
    return "list as text" if isinstance(cell, str) and re.match(opening, cell) else "text"
