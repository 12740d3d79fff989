"""Reads the user's questions and documents, copies them into the run, and refuses ones that have since changed."""

import hashlib
import json
import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError, OptionError
from diagevo.base.files import bundled_folder
from diagevo.base.limits import MAX_SOURCE_BYTES, MAX_SOURCE_ITEMS
from diagevo.method.problem import Problem, info_text
from diagevo.method.questions import problem_key
from diagevo.recipe.schema import Recipe
from diagevo.recipe.sources import Documents
from diagevo.recipe.task import has_checker, task_of
from diagevo.store.material import Item, Material
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Step
from diagevo.store.user_files.columns import CODE, Columns
from diagevo.store.user_files.documents import is_plain_text, read_passages, source_rows, text_lines
from diagevo.store.user_files.options import Options
from diagevo.store.user_files.questions import read_question, worked_solution
from diagevo.store.user_files.rows import clean_text
from diagevo.store.user_files.sources import check_count, check_size, is_hub_id
from diagevo.tasks.task import Task

_DRAWN_FOR_LENGTHS = 32


def copy_material(run: RunDirectory, recipe: Recipe, complete: Sequence[Step]) -> dict[str, str]:
    """Bring `sources/` up to date, and return the hash of each section's text."""
    hashes = {}
    for section in recipe.sources:
        items = checked_source(run, recipe, section, complete)
        material = Material(run.sources)
        if not material.is_by_first_release(section) or material.items(section) != items:
            material.write(section, items)
        say(f"{section}.data: {describe(recipe, section, items)}")
        if items:
            hashes[section] = _hash(recipe, items)
    return hashes


def checked_source(run: RunDirectory, recipe: Recipe, section: str, complete: Sequence[Step]) -> list[Item]:
    """Read the section's text, or else the run's copy of it. It must be the text that the complete stages used."""
    used = {key: value for step in complete if (record := run.record(*step)) for key, value in record.sources.items()}
    material = Material(run.sources)
    if section not in used and is_drawn(recipe, section):
        return []
    try:
        items = read_source(recipe, section)
    except InputError as error:
        if section not in used or not material.path(section).exists():
            raise
        if _hash(recipe, items := material.items(section)) != used[section]:
            raise InputError(f"{error} The run's copy, {material.path(section)}, has changed.") from None
        warn(f"{error} The run goes on with its copy, {material.path(section)}.")
    has_changed = section in used and used[section] != _hash(recipe, items)
    if has_changed and material.is_by_first_release(section):
        items = material.items(section)
        has_changed = used[section] != _hash(recipe, items)
        warn(
            f"{section}.data has changed, or this release reads it better than the one that began the run. "
            f"The run goes on with its copy, {material.path(section)}."
        )
    if has_changed:
        raise InputError(
            f"{section}.data = {recipe.sources[section].data!r} has changed since this run began. To resume with the "
            f"run's own copy, add --set {section}.data=null. To go on with the new text, choose another --output-dir, "
            f"with {run.continuing_flag} to keep this run's whole rounds."
        )
    if section == "documents" and recipe.documents and (each := recipe.documents.questions_per_passage):
        needed = math.ceil(each * len(items) / recipe.curriculum.candidates)
        if needed > recipe.rounds:
            warn(
                f"A round writes {recipe.curriculum.candidates:,} questions, and {len(items):,} passages need {each:,} "
                f"each, so facts will be missed. Set rounds={needed}, or in a new run raise curriculum.candidates."
            )
    return items


def is_drawn(recipe: Recipe, section: str) -> bool:
    """Return whether the task draws all of the section's problems, so that there is no file to read."""
    return section == "questions" and not recipe.sources[section].data and task_of(recipe).draws


def _hash(recipe: Recipe, items: Iterable[Item]) -> str:
    """Hash all that decides a result. Answers that only measure the labels do not."""
    hashed = hashlib.sha256()
    for item in items:
        trained_on = (item.answer, item.solution, item.info)
        if not recipe.trusts_answers:
            trained_on = (None, None, info_text(item.problem(trusts_answer=False).info))
        hashed.update(json.dumps([item.id, item.text, *filter(None, trained_on)]).encode())
    return hashed.hexdigest()[:32]


def with_real_lengths(recipe: Recipe, questions: Iterable[str]) -> Recipe:
    """Return the recipe to estimate with. Its limit on a given question's length is that of the longest one."""
    assert recipe.questions
    drawn = task_of(recipe).draw(_DRAWN_FOR_LENGTHS, random.Random(0))
    lengths = [*map(len, questions), *(len(each.question) + len(each.passage or "") for each in drawn)]
    longest = max(lengths, default=recipe.questions.max_characters)
    return recipe.model_copy(update={"questions": recipe.questions.model_copy(update={"max_characters": longest})})


def locate_source(data: str) -> Path:
    """Return the user's file, or else the bundled sample of that name."""
    path = Path(data).expanduser()
    samples = (file for file in bundled_folder("recipes").glob("*/*") if file.stem == data and file.suffix != ".yaml")
    return path if path.exists() else next(samples, path)


def read_source(recipe: Recipe, section: str) -> list[Item]:
    """Return the distinct questions or passages."""
    source = recipe.sources[section]
    if not source.data:
        raise InputError(f"{section}.data is not set. Name your {section} with --set {section}.data=FILE.")
    path, items, characters = locate_source(source.data), dict[str, Item](), 0
    task = task_of(recipe)
    try:
        if isinstance(source, Documents):
            found: Iterable[Item] = (Item(*passage) for passage in read_passages(path, source))
        else:
            found = _questions(path, recipe)
        for count, item in enumerate(found, 1):
            check_count(path, count)
            check_size(path, characters := characters + len(item.text) + len(item.info or ""), MAX_SOURCE_BYTES)
            text = item.text.replace("\N{NO-BREAK SPACE}", " ")  # web pages and PDFs are full of them
            item = item._replace(text=text)
            key = problem_key(task, item.problem(trusts_answer=False))
            first = items.setdefault(key, item)
            if recipe.trusts_answers and item.answer and not first.answer:
                items[key] = item
            elif (
                recipe.trusts_answers
                and first.answer
                and item.answer
                and first.answer != item.answer
                and not task.answers_equal(first.answer, item.answer)
            ):
                raise InputError(
                    f"{path} gives {text[:200]!r} two answers, {first.answer!r} and {item.answer!r}. Keep one."
                )
        if not items:
            raise InputError(f"{path} holds no {'questions' if section == 'questions' else 'text'}.")
        if section == "questions":
            _check_problems(path, recipe, task, [item.problem(recipe.trusts_answers) for item in items.values()])
    except OptionError as error:
        key = "question_columns" if error.args[1] == "question_column" else error.args[1]
        raise InputError(f"{section}.data: {error.naming(f'{section}.{key}')}") from None
    except InputError as error:
        raise InputError(f"{section}.data: {error}") from None
    return list(items.values())


def _check_problems(path: Path, recipe: Recipe, task: Task, problems: Sequence[Problem]) -> None:
    if recipe.trusts_answers and not any(problem.answer for problem in problems):
        raise OptionError(f"labels.rule is gold, but no row of {path} has an answer. Name them", "answer_column")
    task.check_before_run(problems)


def _questions(path: Path, recipe: Recipe) -> Iterator[Item]:
    assert recipe.questions
    most, left_out = recipe.questions.max_characters, Counter[str]()
    if is_plain_text(path):
        lines = filter(str.strip, text_lines(path))
        check_count(path, sum(1 for _ in islice(lines, MAX_SOURCE_ITEMS + 1)))  # before any is held in memory
        found: Iterable[Item] = (Item("", clean_text(line)) for line in text_lines(path))
    else:
        found = _table_questions(path, recipe, left_out)
    for item in found:
        if len(item.text) > most:
            left_out[f"questions are left out for passing questions.max_characters, {most:,}"] += 1
        elif any(map(str.isalnum, item.text)):
            yield item
    for what, count in left_out.items():
        warn(f"{path}: {count:,} {what}.")


def _table_questions(path: Path, recipe: Recipe, left_out: Counter[str]) -> Iterator[Item]:
    settings = recipe.questions
    assert settings
    if not path.exists() and not is_hub_id(path):
        raise InputError(f"{path} is neither a file, a folder nor the id of a data set on the Hub.")
    options = Options(settings.first_option)
    named = Columns(settings.question_columns, settings.answer_column, options, has_checker(recipe), needs="questions")
    rows = source_rows(path, settings, named.is_header)
    columns = named.found_in(rows, path)
    rows.warn_of_left_out()
    for row in rows:
        if columns.question[-1] not in row.cells and columns.question[0] not in CODE:  # a function may take no input
            left_out["rows have no question, and are left out"] += 1
            continue
        try:
            question = read_question(row, columns)
        except InputError:
            if recipe.trusts_answers:
                raise
            question = read_question(row, replace(columns, answer=None))  # an answer that only measures may be bad
            left_out["answers cannot be read, and measure nothing"] += 1
        answer = question.answer or None
        solution = worked_solution(row, columns.answer) if recipe.trusts_answers else None
        if recipe.trusts_answers and answer and not solution and isinstance(row.cells.get("solution"), str):
            solution = clean_text(row.cells["solution"])
        yield Item("", question.problem.question, answer, solution, question.info)


def describe(recipe: Recipe, section: str, items: Sequence[Item]) -> str:
    if not items:
        return f"{recipe.task} draws them all"
    count = f"{len(items):,} distinct {'question' if section == 'questions' else 'passage'}{'s' * (len(items) > 1)}"
    line, answers = f"{count} from {recipe.sources[section].data}", sum(item.answer is not None for item in items)
    if not answers:
        return line
    use = "is trained on" if recipe.trusts_answers else "only measures the labels unless labels.rule is gold"
    return f"{line}; {answers:,} with an answer, which {use}"
