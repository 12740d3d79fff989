"""`diagevo diagnose`: a memory and its report from a user's samples, by the same steps as in a run."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from diagevo.base.console import printable, say, warn
from diagevo.base.errors import InputError, explained
from diagevo.base.files import MARKER, sha256
from diagevo.commands.grading import Graded, checked_grades
from diagevo.commands.model_comparison import compared
from diagevo.commands.samples import Grading, Samples, read_samples
from diagevo.method.memory import Memory
from diagevo.method.nearness import MOST_QUESTIONS
from diagevo.method.observations import Observation, success_by_cause
from diagevo.recipe import migrations
from diagevo.recipe.changes import differences
from diagevo.recipe.plugins import source_file
from diagevo.recipe.reading import RecipeSource, recipe_without_training
from diagevo.recipe.schema import Recipe
from diagevo.report.facts import names_apart
from diagevo.report.page import refresh_report
from diagevo.report.weaknesses import comparison_table, weakness_table
from diagevo.stages import Context, settings_of
from diagevo.stages.diagnose import file_failures
from diagevo.store.records import DiagnosisRecord, read_diagnosis, read_memory, write_diagnosis
from diagevo.store.run_directory import DIAGNOSES, MEMORY, REPORT, RunDirectory, exclusive
from diagevo.store.sources import Source, as_memory
from diagevo.store.unfinished import Unfinished
from diagevo.tasks.grading.sandbox import reporting_abandoned

_CAUSES_PRINTED = 10
_UNFINISHED = "diagnose.unfinished"


@reporting_abandoned()
def diagnose(samples: Samples, recipe: RecipeSource | None = None, memory: Memory | Source | None = None) -> Memory:
    """Diagnose the failures in `samples`, and return `memory` with one more round.

    `samples` is a path, a `Dataset` or a list of rows. A row's `cause_ids` name the causes of `memory` that its
    question targets. `recipe` gives the diagnostician; the default is the paper's.

        memory = diagevo.diagnose(rows, memory=memory)
    """
    settings, before = recipe_without_training(recipe), as_memory(memory)
    graded = checked_grades(read_samples(samples, Grading(), settings), "`samples`", before)
    return next_memory(graded, settings, before)


def next_memory(graded: Graded, recipe: Recipe, memory: Memory) -> Memory:
    with tempfile.TemporaryDirectory() as folder:
        for text in _diagnose([graded], recipe, Path(folder), memory)["warnings"]:
            warn(text)
        return read_memory(Path(folder, MEMORY))


def diagnose_files(sources: Sequence[Path], reading: Grading, recipe: Recipe, folder: Path) -> None:
    """Diagnose one model's log, or two models' together, so that they can be compared on the same causes."""
    logs = [checked_grades(read_samples(source, reading, recipe), str(source), Memory()) for source in sources]
    if len(logs) > 1:
        for side, log in zip("ab", logs, strict=True):
            log.failures = [replace(each, question_id=f"{side}-{each.question_id}") for each in log.failures]
    failures = [each for log in logs for each in log.failures]
    plugins = {key: sha256(file) for key, name in recipe.plugins.items() if (file := source_file(name))}
    record = DiagnosisRecord(
        sources=names_apart(sources),
        failures_sha256=hashlib.sha256(ascii([astuple(failure)[:-1] for failure in failures]).encode()).hexdigest(),
        settings=settings_of(recipe, "diagnose") | ({"plugins": plugins} if plugins else {}),
        samples={name: sum(log.counts[name] for log in logs) for name in logs[0].counts},
    )
    _is_done(folder, record)  # a folder of other things is refused before anything is put in it
    with exclusive(folder), explained("The diagnosis", "diagnose", folder):
        if _is_done(folder, record):
            say("These failures are already diagnosed.")
        else:
            record.stats = _diagnose(logs, recipe, folder, Memory(), partial(write_diagnosis, folder, record))
            write_diagnosis(folder, record)
        Unfinished(folder / _UNFINISHED).discard()
        symptoms = refresh_report(folder)
    record, memory = read_diagnosis(folder) or record, read_memory(folder / MEMORY)
    assert record.stats
    for text in (*record.stats["warnings"], *symptoms):
        warn(str(text))
    say(f"\nDiagnosed {record.stats['diagnosed']:,} of {len(failures):,} failures. Causes: {len(memory.causes):,}.")
    if found := comparison_table(memory, record) or weakness_table(memory):
        say(f"\n{found.summary}")
        for cause, cells in found.rows[:_CAUSES_PRINTED]:
            figures = "; ".join(f"{name}: {cell}" for name, cell in zip(found.columns, cells, strict=True))
            say(printable(f"  {cause.id} {cause.description}\n      {figures}"))
    say(f"\nThe memory is in {folder / MEMORY}, and its report in {folder / REPORT}.")


def _is_done(folder: Path, record: DiagnosisRecord) -> bool:
    earlier = read_diagnosis(folder)
    if earlier is None:
        if taken := [name for name in (MARKER, MEMORY, DIAGNOSES, REPORT) if (folder / name).exists()]:
            raise InputError(f"{folder} has a {taken[0]} and is not a diagnosis. Choose another --output.")
        return False
    if earlier.stats is None or not (folder / MEMORY).is_file():
        return False
    sides = [(each.failures_sha256, each.samples["responses_graded"]) for each in (earlier, record)]
    changes = ["other samples"] * (sides[0] != sides[1])
    used = migrations.diagnosis_settings(earlier.settings, record.settings, folder)
    if changes := [*changes, *differences(used, record.settings)]:
        raise InputError(f"{folder} holds another diagnosis ({'; '.join(changes)}). Choose another --output.")
    return True


def _diagnose(
    logs: Sequence[Graded], recipe: Recipe, folder: Path, memory: Memory, on_start: Callable[[], object] = bool
) -> dict[str, Any]:
    from diagevo.runner.execution import execute
    from diagevo.runner.preflight import check_diagnosis

    check_diagnosis(recipe)
    on_start()
    unfinished = Unfinished(folder / _UNFINISHED)
    context = Context(recipe, RunDirectory(folder), memory.round + 1, "diagnose", folder, unfinished)
    context.memory = memory
    everything = _pooled(logs)
    p1s, seen = success_by_cause(everything), everything
    if len(seen) > MOST_QUESTIONS:
        seen = context.rng("measured").sample(seen, MOST_QUESTIONS)
        say(f"The causes are measured on {MOST_QUESTIONS:,} of the {len(everything):,} questions, drawn at random.")

    def work(context: Context) -> dict[str, Any]:
        stats, places = file_failures(context, [each for log in logs for each in log.failures], seen, p1s)
        if len(logs) > 1:
            questions = {name: {seen[place].question for place in own} for name, own in places.items()}
            stats["comparison"] = list(compared([log.seen for log in logs], questions))
        return stats

    return execute(context, work)


def _pooled(logs: Sequence[Graded]) -> list[Observation]:
    """A question is one trial, however many rows or models have answered it."""
    found: dict[tuple[str, tuple[str, ...]], Observation] = {}
    for each in (each for log in logs for each in log.seen):
        if known := found.get(key := (each.question, each.cause_ids)):
            failed = sum((side.failure_rate or Fraction(0)) * side.responses for side in (known, each))
            responses = known.responses + each.responses
            found[key] = replace(known, failure_rate=Fraction(failed, responses), responses=responses)
        else:
            found[key] = each
    return list(found.values())
