"""Reads samples into one record for each question, whatever the shape of their file."""

import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from diagevo.base.console import say, warn
from diagevo.base.errors import DiagevoError, InputError
from diagevo.base.files import MARKER
from diagevo.evaluation.details import is_details, read_details
from diagevo.evaluation.marking import CHECKED, is_checked, task_of_question
from diagevo.evaluation.scores import SCORES, read_scores
from diagevo.method.problem import Problem
from diagevo.method.questions import duplicate_key
from diagevo.method.settings import Settings, Several, Text
from diagevo.method.voting import FAILS, PASSES, Tally, checked_votes, is_among, labelled_votes
from diagevo.recipe.evaluation import FirstOption
from diagevo.recipe.reading import recipe_without_training
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import has_checker, task_of
from diagevo.store.user_files.columns import Columns, lacking
from diagevo.store.user_files.options import Options
from diagevo.store.user_files.other_tools import CHAT_ENDING, awaits_reply
from diagevo.store.user_files.questions import Question, read_question, worked_solution
from diagevo.store.user_files.rows import Row, as_list, clean_text, column_key, filled_columns
from diagevo.store.user_files.sources import Rows
from diagevo.store.user_files.verdicts import VERDICTS, Verdicts
from diagevo.tasks.grading.extraction import answer_pattern, marked_answer
from diagevo.tasks.grading.turns import opened_reasoning
from diagevo.tasks.task import Task

Samples = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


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


class Grading(Reading):
    """`diagnose` also reads a log's own verdicts."""

    verdict_column: Text | None = None
    ignore_verdicts: bool = False
    pass_score: float | None = None


@dataclass
class Sample:
    id: str
    question: Question  # its answer is empty where there is no gold one
    task: Task
    solution: str | None = None  # the gold one, worked
    responses: list[str] = field(default_factory=list)
    answers: list[str | None] = field(default_factory=list)  # that the responses vote for
    marks: list[bool] | None = None  # by a checker, or as `diagevo eval` gave them, with its judge's
    is_checked: bool = False
    cause_ids: tuple[str, ...] = ()  # the causes that the question targets
    verdicts: list[bool | None] = field(default_factory=list)  # the log's own, if it has a column of them

    @property
    def problem(self) -> Problem:
        return replace(self.question.problem, solution=self.solution)

    def votes(self, trusts_answer: bool) -> Tally | None:
        """Count the votes as a run does. None means that the task gives the question no label."""
        if self.is_checked:
            return checked_votes(self.answers)
        return labelled_votes(
            self.task, self.problem if trusts_answer else replace(self.problem, answer=None), self.answers
        )

    def is_same(self, answer: str | None, other: str) -> bool:
        labels = self.problem.right_answers if other == self.question.answer else [other]
        return is_among(answer, labels, self.task.answers_equal)


def read_samples(source: Samples, reading: Reading, recipe: Recipe | None = None) -> list[Sample]:
    return list(stream_samples(source, reading, recipe or recipe_without_training(None))[0])


def stream_samples(source: Samples, reading: Reading, recipe: Recipe) -> tuple[Iterator[Sample], bool]:
    """Return the samples, one question at a time, and whether any has a gold answer.

    The source is rows, a user's data, or the details or the folder of scores that `diagevo eval` wrote.
    """
    patterns, task = answer_patterns(reading.answer_marker, reading.answer_pattern), task_of(recipe)
    given = Path(source).expanduser() if isinstance(source, str | os.PathLike) else _given_rows(source)
    evaluated = _evaluation(given, reading, task) if isinstance(given, Path) else None
    if evaluated:
        return _answered(evaluated[0], str(given), evaluated[1], patterns), not reading.ignore_gold
    requests = Path(reading.requests).expanduser() if reading.requests else None
    named = Columns(
        reading.question_column,
        reading.answer_column,
        Options(reading.first_option),
        has_checker(recipe),
        needs="responses",
        responses=reading.response_column,
        id=reading.id_column,
        ignores_answer=reading.ignore_gold,
        verdicts=_verdict_columns(reading, recipe),
    )
    rows = Rows(given, named.is_header, reading.split, reading.subset, requests)
    columns = named.found_in(rows, rows)
    rows.warn_of_left_out()
    verdicts = _verdicts(rows, columns, reading) if isinstance(reading, Grading) else None
    described = (f"{rows.tool}; " if rows.tool else "") + columns.describe()
    described += f"; verdicts: {verdicts.column}" if verdicts else ""
    return _answered(_grouped(rows, columns, task, verdicts), str(rows), described, patterns), bool(columns.answer)


def _verdict_columns(reading: Reading, recipe: Recipe) -> Sequence[str]:
    """Return where a verdict may be. To a checker, a column such as `score` may mean anything."""
    if not isinstance(reading, Grading) or reading.ignore_verdicts:
        return ()
    return [column_key(reading.verdict_column)] if reading.verdict_column else () if has_checker(recipe) else VERDICTS


def _verdicts(rows: Rows, columns: Columns, reading: Grading) -> Verdicts | None:
    if not columns.verdicts:
        if reading.verdict_column:
            raise lacking(rows, filled_columns(rows), "verdict", [reading.verdict_column], ())
        return None
    try:
        return Verdicts.found_in(rows, rows, columns.verdicts[0], reading.pass_score)
    except InputError as error:
        if reading.verdict_column or reading.pass_score is not None:
            raise
        warn(f"{error} That column is ignored.")  # it was only guessed, and something else may grade
        return None


def _answered(
    samples: Iterable[Sample], source: str, described: str, patterns: Sequence[re.Pattern[str]]
) -> Iterator[Sample]:
    """Find each response's answer. At the end, say how many have none."""
    questions = responses = unanswered = 0
    has_verdicts = False
    for sample in samples:
        if sample.is_checked:
            sample.marks = sample.marks or [sample.task.is_right(sample.problem, text) for text in sample.responses]
            sample.answers = [PASSES if mark else FAILS for mark in sample.marks]
        elif patterns:
            sample.answers, sample.marks = [marked_answer(text, patterns) for text in sample.responses], None
        elif sample.marks is None:
            sample.answers = [sample.task.extract_answer(text) for text in sample.responses]
        questions, responses = questions + 1, responses + len(sample.answers)
        unanswered += sample.answers.count(None)
        has_verdicts |= bool(sample.verdicts)
        yield sample
    say(f"{source}: {questions:,} questions, {responses:,} responses ({described})")
    advice = (
        "Check --answer-marker and --answer-pattern."
        if patterns
        else "If answers are not in \\boxed{}, say where they are with --answer-marker or --answer-pattern."
    )
    if unanswered == responses and not has_verdicts:
        or_verdicts = "Free text needs `diagevo diagnose`, with --verdict-column or --pass-score."
        raise InputError(f"No response in {source} has a final answer. {advice} {or_verdicts}")
    if unanswered and not has_verdicts:
        text = f"{unanswered:,} of {responses:,} responses have no final answer."
        warn(f"{text} {advice}") if unanswered > responses / 5 else say(text)


def _given_rows(source: Iterable[Mapping[str, Any]]) -> list[Row]:
    rows = list(source) if isinstance(source, Iterable) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError("`samples` must be a path, a Dataset (one split) or a list of dicts, with at least one row.")
    return [Row.of(f"`samples`, row {number}", row) for number, row in enumerate(rows, 1)]


def _evaluation(source: Path, reading: Reading, task: Task) -> tuple[list[Sample], str] | None:
    """Return the samples that `diagevo eval` wrote and their description, or None if the source is something else."""
    folder = source.parent if source.name == SCORES else source
    if folder.is_dir() and (scores := read_scores(folder)):
        files = {name: folder / each.details for name, each in scores.tasks.items()}
        samples = [sample for name, path in files.items() for sample in _evaluated(path, f"{name}-", reading, task)]
        return samples, f"evaluation of {', '.join(files)}"
    if (source / MARKER).exists() or any(source.glob(f"*/{SCORES}")):
        raise InputError(f"{source} has no {SCORES}. Give a file, or a folder such as RUN/eval/round-001.")
    return (_evaluated(source, "", reading, task), "details of an evaluation") if is_details(source) else None


def _evaluated(path: Path, prefix: str, reading: Reading, task: Task) -> list[Sample]:
    samples = []
    for detail in read_details(path):
        kind: Any = "math" if detail.kind == CHECKED else detail.kind
        question = Question(detail.question, "" if reading.ignore_gold else detail.answer, kind)
        judged = detail.judged_correct or detail.correct
        marks = [by_rule or bool(by_judge) for by_rule, by_judge in zip(detail.correct, judged, strict=True)]
        marker, name = task_of_question(question, task), f"{prefix}{detail.id}"
        samples.append(
            Sample(name, question, marker, None, detail.responses, detail.extracted, marks, detail.kind == CHECKED)
        )
    return samples


def _grouped(rows: Rows, columns: Columns, task: Task, verdicts: Verdicts | None) -> Iterator[Sample]:
    """Join the rows of each question. They may lie anywhere in the source, so they are sorted on disk."""
    try:
        with closing(sqlite3.connect("")) as scratch:  # a temporary file, which SQLite deletes
            scratch.executescript(
                "CREATE TABLE questions (key BLOB UNIQUE); CREATE TABLE parts (question INTEGER, part TEXT);"
                "CREATE INDEX by_question ON parts (question)"
            )
            unanswered = 0
            for row in rows:
                if columns.responses == ["response"] and awaits_reply(row):
                    unanswered += 1
                    continue
                name, part = _part(row, columns)
                part["verdicts"] = verdicts.of(row, len(part["responses"])) if verdicts else []
                key = hashlib.sha256(name.encode()).digest()
                scratch.execute("INSERT OR IGNORE INTO questions VALUES (?)", [key])
                scratch.execute(
                    "INSERT INTO parts SELECT rowid, ? FROM questions WHERE key = ?", [json.dumps(part), key]
                )
            if unanswered:
                warn(f"{rows}: {unanswered:,} chats are left out. {CHAT_ENDING}")
            stored = scratch.execute("SELECT question, part FROM parts ORDER BY question, rowid")
            for number, parts in groupby(stored, itemgetter(0)):
                yield _joined(number, (json.loads(part) for _, part in parts), columns, task)
    except sqlite3.OperationalError as error:
        raise DiagevoError(f"The samples cannot be sorted in a temporary file: {error}. Set TMPDIR.") from None


def _part(row: Row, columns: Columns) -> tuple[str, dict[str, Any]]:
    """Return what tells the row's question from the others, and all that the row says about it."""
    question = read_question(row, columns)
    if columns.id and columns.id not in row.cells:
        raise InputError(f"{row.place}: {columns.id!r} is empty.")
    name = clean_text(row.cells[columns.id]) if columns.id else None
    opened = opened_reasoning(question.text)
    # To a checker, the same question with other columns is another problem.
    return name or duplicate_key(question.asked) + ((columns.for_checker and question.info) or ""), {
        "id": name,
        "place": row.place,
        "question": question.stored(),
        "solution": None if "solution" in columns.responses else worked_solution(row, columns.answer),
        "responses": [opened + text for text in columns.responses_of(row)],
        "cause_ids": list(map(str, as_list(row.cells.get("cause_ids")) or ())),
    }


def _joined(number: int, parts: Iterable[dict[str, Any]], columns: Columns, task: Task) -> Sample:
    sample, first = None, ""
    for part in parts:
        question, place = Question.from_stored(part["question"]), part["place"]
        if sample is None:
            name, first = part["id"] or f"q{number:05d}", place
            sample = Sample(name, question, task_of_question(question, task), is_checked=is_checked(question, task))
        known = sample.question
        if duplicate_key(known.asked) != duplicate_key(question.asked):
            raise InputError(f"{place}: its {columns.id!r} is that of {first}, but its question is another.")
        if question.answer and not known.answer:
            sample.question, first = question, place
        elif question.answer not in ("", known.answer) and not sample.is_same(question.answer, known.answer):
            raise InputError(
                f"{place}: {columns.answer!r} is {question.answer!r}, but {first} has {known.answer!r} for the "
                "same question. If that column is not the gold answer, name the right one with --answer-column, or use "
                "--ignore-gold. If the questions differ, tell them apart with --id-column."
            )
        sample.solution = sample.solution or part["solution"]
        sample.responses += part["responses"]
        sample.verdicts += part["verdicts"]
        sample.cause_ids = tuple(dict.fromkeys([*sample.cause_ids, *part["cause_ids"]]))
    assert sample
    return sample


def answer_patterns(markers: Sequence[str], pattern: str | None) -> list[re.Pattern[str]]:
    """A marker is followed by the answer, up to the end of the line."""
    if not all(marker.strip() for marker in markers):
        raise InputError("--answer-marker is empty.")
    patterns = [_after(marker.strip()) for marker in markers]
    if pattern is not None:
        try:
            patterns.append(answer_pattern(pattern))
        except ValueError as error:
            raise InputError(f"--answer-pattern: {error}.") from None
    return patterns


def _after(marker: str) -> re.Pattern[str]:
    # "A:" is neither the end of "DNA:" nor the variable in "a: 3", but "The answer is" may also stand mid-sentence.
    edges = [r"\b" * bool(re.match(r"[A-Za-z0-9]", letter)) for letter in (marker[0], marker[-1])]
    flags = re.IGNORECASE if sum(map(str.isalpha, marker)) > 1 else re.NOFLAG
    # Looking ahead, so that a later marker on the same line is found too.
    return re.compile(rf"{edges[0]}{re.escape(marker)}{edges[1]}(?=[\s:*]{{0,20}}(.{{0,1001}}))", flags)
