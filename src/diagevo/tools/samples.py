"""Reads samples into one record for each question, whatever the shape of their file."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.evaluation.details import is_details, read_details
from diagevo.evaluation.marking import answer_in, equality
from diagevo.evaluation.questions import Columns, Question, read_question, with_options
from diagevo.evaluation.scores import SCORES, read_scores
from diagevo.method.grading.extraction import answer_pattern, marked_answer
from diagevo.method.voting import MATH, Grader, Tally, count_votes
from diagevo.store.user_files.rows import Row, as_list, clean_text, read_rows
from diagevo.tools.sample_columns import Layout, Reading

Samples = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


@dataclass
class Sample:
    id: str
    question: Question  # its answer is empty where there is no gold one
    solution: str | None = None  # the gold one, worked
    responses: list[str] = field(default_factory=list)
    answers: list[str | None] = field(default_factory=list)
    marks: list[bool] | None = None  # as `diagevo eval` gave them, with its judge's
    grader: Grader = MATH
    cause_ids: tuple[str, ...] = ()  # the causes that the question targets

    @cached_property
    def tally(self) -> Tally:
        return count_votes(self.answers, equality(self.question.kind, self.grader))

    def is_same(self, answer: str | None, other: str) -> bool:
        return answer is not None and equality(self.question.kind, self.grader)(answer, other)


def read_samples(source: Samples, reading: Reading, grader: Grader = MATH) -> list[Sample]:
    """Read rows, a user's file, or the details or the folder of scores that `diagevo eval` wrote."""
    patterns = answer_patterns(reading.answer_marker, reading.answer_pattern)
    if isinstance(source, str | os.PathLike):
        name = str(path := Path(source).expanduser())
        samples, layout = _in_file(path, reading)
    else:
        name = "`samples`"
        samples, layout = _grouped(_given_rows(source), name, reading)
    for sample in samples:
        sample.grader = grader
        if patterns or sample.marks is None:
            sample.marks = None
            sample.answers = [
                marked_answer(text, patterns) if patterns else answer_in(sample.question, text, grader)
                for text in sample.responses
            ]
    _check_answers(name, samples, layout, bool(patterns))
    return samples


def _given_rows(source: Iterable[Mapping[str, Any]]) -> list[Row]:
    rows = list(source) if isinstance(source, Iterable) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise InputError("`samples` must be a path, a Dataset (one split) or a list of dicts, with at least one row.")
    return [Row.of(f"`samples`, row {number}", row) for number, row in enumerate(rows, 1)]


def _in_file(source: Path, reading: Reading) -> tuple[list[Sample], str]:
    if source.is_dir() or source.name == SCORES:
        folder = source if source.is_dir() else source.parent
        if (scores := read_scores(folder)) is None:
            raise InputError(f"{source} has no {SCORES}. Give a file, or a folder such as RUN/eval/round-001.")
        files = {name: folder / task.details for name, task in scores.tasks.items()}
        samples = [sample for name, path in files.items() for sample in _evaluated(path, f"{name}-", reading)]
        return samples, f"evaluation of {', '.join(files)}"
    if is_details(source):
        return _evaluated(source, "", reading), "details of an evaluation"
    return _grouped(read_rows(source, reading.is_header), str(source), reading)


def _check_answers(source: str, samples: Sequence[Sample], layout: str, has_markers: bool) -> None:
    answers = [answer for sample in samples for answer in sample.answers]
    say(f"{source}: {len(samples):,} questions, {len(answers):,} responses ({layout})")
    advice = (
        "Check --answer-marker and --answer-pattern."
        if has_markers
        else "If answers are not in \\boxed{}, say where they are with --answer-marker or --answer-pattern."
    )
    lacking = answers.count(None)
    if lacking == len(answers):
        raise InputError(f"No response in {source} has a final answer. {advice}")
    if lacking:
        text = f"{lacking:,} of {len(answers):,} responses have no final answer."
        warn(f"{text} {advice}") if lacking > len(answers) / 5 else say(text)


def _evaluated(path: Path, prefix: str, reading: Reading) -> list[Sample]:
    samples = []
    for detail in read_details(path):
        question = Question(detail.question, "" if reading.ignore_gold else detail.answer, detail.kind)  # type: ignore[arg-type]
        judged = detail.judged_correct or detail.correct
        marks = [by_rule or bool(by_judge) for by_rule, by_judge in zip(detail.correct, judged, strict=True)]
        samples.append(Sample(f"{prefix}{detail.id}", question, None, detail.responses, detail.extracted, marks))
    return samples


def _grouped(rows: Sequence[Row], source: str, reading: Reading) -> tuple[list[Sample], str]:
    layout = reading.layout_of(rows, source)
    samples: dict[str, Sample] = {}
    first_rows: dict[str, Row] = {}
    for row in rows:
        question = _question(row, layout)
        if layout.id and layout.id not in row.cells:
            raise InputError(f"{row.place}: {layout.id!r} is empty.")
        key = clean_text(row.cells[layout.id]) if layout.id else " ".join(question.asked.split())
        sample = samples.setdefault(key, Sample(key if layout.id else f"q{len(samples) + 1:05d}", question))
        _check_agreement(sample, question, first_rows.setdefault(key, row), row, layout)
        if question.answer and not sample.question.answer:
            sample.question, first_rows[key] = question, row
        sample.solution = sample.solution or _solution(row, layout)
        sample.responses += layout.responses_of(row)
        sample.cause_ids = tuple(
            dict.fromkeys([*sample.cause_ids, *map(str, as_list(row.cells.get("cause_ids")) or ())])
        )
    return list(samples.values()), layout.describe()


def _question(row: Row, layout: Layout) -> Question:
    text = layout.question_of(row)
    if layout.gold not in row.cells:
        return with_options(row, text)
    return read_question(replace(row, cells={**row.cells, " ": text}), Columns([" "], layout.gold))


def _check_agreement(sample: Sample, question: Question, first: Row, row: Row, layout: Layout) -> None:
    known = sample.question
    if known.asked.split() != question.asked.split():
        raise InputError(f"{row.place}: its {layout.id!r} is that of {first.place}, but its question is another.")
    if known.answer and question.answer not in ("", known.answer) and not sample.is_same(question.answer, known.answer):
        raise InputError(
            f"{row.place}: {layout.gold!r} is {question.answer!r}, but {first.place} has {known.answer!r} for the same "
            "question. If that column is not the gold answer, name the right one with --answer-column, or use "
            "--ignore-gold. If the questions differ, tell them apart with --id-column."
        )


def _solution(row: Row, layout: Layout) -> str | None:
    """Return the row's worked solution. GSM8K keeps it in its answers, and MATH beside them."""
    if layout.gold is None or layout.gold not in row.cells:
        return None
    cells = (row.cells.get(column) for column in (layout.gold, "solution") if column not in layout.responses)
    worked = (cell for cell in cells if isinstance(cell, str) and len(cell.split()) > 5)
    return next((clean_text(cell) for cell in worked if re.search(r"####|\\boxed", cell)), None)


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
