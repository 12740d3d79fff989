"""`diagevo diagnose`: a memory and its report from a user's samples, by the same steps as in a run."""

import hashlib
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

from diagevo.base.console import say, table, warn
from diagevo.base.errors import InputError, explained
from diagevo.base.files import MARKER, sha256
from diagevo.commands.samples import Reading, Sample, Samples, read_samples
from diagevo.method.diagnosis.failures import reference_for
from diagevo.method.memory import Memory
from diagevo.method.records import Failure
from diagevo.method.voting import share
from diagevo.recipe import migrations
from diagevo.recipe.changes import differences
from diagevo.recipe.plugins import source_file
from diagevo.recipe.reading import RecipeSource, recipe_without_training
from diagevo.recipe.schema import Recipe
from diagevo.report.page import refresh_report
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
    read = read_samples(samples, Reading(), settings)
    failures, _ = _checked_failures(read, "`samples`", before)
    with tempfile.TemporaryDirectory() as folder:
        for text in _diagnose(failures, settings, Path(folder), before, _accuracies(read))["warnings"]:
            warn(text)
        return read_memory(Path(folder, MEMORY))


def _accuracies(samples: Sequence[Sample]) -> dict[str, list[Fraction]]:
    """Return, by cause, the p1 of each question that targets it, which a gold answer makes its accuracy."""
    found = defaultdict(list)
    for sample in samples:
        votes = sample.votes(trusts_answer=True) if sample.cause_ids and sample.answers else None
        if votes and (votes.total > 1 or not votes.by_majority):  # a lone response always agrees with itself
            for cause_id in sample.cause_ids:
                found[cause_id].append(share(votes, 1))
    return found


def _checked_failures(samples: Sequence[Sample], source: str, memory: Memory) -> tuple[list[Failure], dict[str, int]]:
    known = {cause.id for cause in memory.causes}
    for sample in samples:
        if not memory.round and not known:  # the ids are those of some other memory
            sample.cause_ids = ()
        elif unknown := set(sample.cause_ids) - known:
            raise InputError(f"{source} has {min(unknown)!r} among its cause_ids, and the memory has no such cause.")
    failures, counts = find_failures(samples)
    say("\n".join(table([[name.replace("_", " "), count] for name, count in counts.items() if count])))
    if not counts["responses_graded"]:
        raise InputError(
            f"{source} cannot be graded: no question has a gold answer or a majority. Name the gold answers with "
            "--answer-column, or give several responses to each question."
        )
    return failures, counts


def diagnose_file(source: Path, reading: Reading, recipe: Recipe, folder: Path) -> None:
    failures, counts = _checked_failures(read_samples(source, reading, recipe), str(source), Memory())
    plugins = {key: sha256(file) for key, name in recipe.plugins.items() if (file := source_file(name))}
    record = DiagnosisRecord(
        sources=[source.resolve().name],
        failures_sha256=hashlib.sha256(ascii([astuple(failure)[:-1] for failure in failures]).encode()).hexdigest(),
        settings=settings_of(recipe, "diagnose") | ({"plugins": plugins} if plugins else {}),
        samples=counts,
    )
    _is_done(folder, record)  # a folder of other things is refused before anything is put in it
    with exclusive(folder), explained("The diagnosis", "diagnose", folder):
        if _is_done(folder, record):
            say("These failures are already diagnosed.")
        else:
            record.stats = _diagnose(failures, recipe, folder, Memory(), {}, partial(write_diagnosis, folder, record))
            write_diagnosis(folder, record)
        Unfinished(folder / _UNFINISHED).discard()
        symptoms = refresh_report(folder)
    stats = (read_diagnosis(folder) or record).stats
    assert stats
    for text in (*stats["warnings"], *symptoms):
        warn(str(text))
    causes = sorted(read_memory(folder / MEMORY).causes, key=lambda cause: -cause.frequency)
    say(f"\nDiagnosed {stats['diagnosed']:,} of {len(failures):,} failures. Causes: {len(causes):,}.")
    for cause in causes[:_CAUSES_PRINTED]:
        say(f"  {cause.frequency:>6,}  {cause.description}")
    say(f"\nThe memory is in {folder / MEMORY}, and its report in {folder / REPORT}.")


def _is_done(folder: Path, record: DiagnosisRecord) -> bool:
    earlier = read_diagnosis(folder)
    if earlier is None:
        if taken := [name for name in (MARKER, MEMORY, DIAGNOSES, REPORT) if (folder / name).exists()]:
            raise InputError(f"{folder} has a {taken[0]} and is not a diagnosis. Choose another --output.")
        return False
    if earlier.stats is None or not (folder / MEMORY).is_file():
        return False
    changes = ["other samples"] * (earlier.failures_sha256 != record.failures_sha256)
    used = migrations.settings(earlier.settings, record.settings, folder)
    if changes := [*changes, *differences(used, record.settings)]:
        raise InputError(f"{folder} holds another diagnosis ({'; '.join(changes)}). Choose another --output.")
    return True


def _diagnose(
    failures: Sequence[Failure],
    recipe: Recipe,
    folder: Path,
    memory: Memory,
    accuracies: Mapping[str, Sequence[Fraction]],
    on_start: Callable[[], object] = bool,
) -> dict[str, Any]:
    from diagevo.runner.execution import execute
    from diagevo.runner.preflight import check_diagnosis

    if recipe.diagnosis.needs_models:
        check_diagnosis(recipe)
    on_start()
    unfinished = Unfinished(folder / _UNFINISHED)
    context = Context(recipe, RunDirectory(folder), memory.round + 1, "diagnose", folder, unfinished)
    context.memory = memory
    return execute(context, lambda context: file_failures(context, failures, accuracies))


# In the order in which they are shown.
_COUNTS = (
    "questions_graded_by_a_gold_answer",
    "questions_graded_by_the_task",
    "questions_graded_by_their_majority",
    "questions_left_out_for_lack_of_a_majority",
    "responses_graded",
    "responses_that_failed",
    "failures_left_out_for_being_empty",
    "failures_set_against_a_right_response",
    "failures_set_against_the_gold_solution",
    "failures_set_against_the_gold_answer_alone",
    "failures_set_against_nothing",
)


def find_failures(samples: Sequence[Sample]) -> tuple[list[Failure], dict[str, int]]:
    """Return the failures, and counts of how they were found."""
    failures: list[Failure] = []
    counts: Counter[str] = Counter()
    for sample in samples:
        grader, label = _label(sample)
        if grader is None:
            counts["questions_left_out_for_lack_of_a_majority"] += 1
            continue
        is_marked = sample.is_checked or sample.question.answer
        marks = sample.marks if is_marked and sample.marks else [sample.is_same(each, label) for each in sample.answers]
        right = [text for text, mark in zip(sample.responses, marks, strict=True) if mark]
        wrong = [text for text, mark in zip(sample.responses, marks, strict=True) if not mark]
        said = list(filter(str.strip, wrong))
        kind, reference = _reference(sample, right, label)
        asked = sample.id, sample.question.asked, label, sample.cause_ids
        failures += [Failure(*asked, text, reference, "given") for text in said]
        counts[f"questions_graded_by_{grader}"] += 1
        counts["responses_graded"] += len(marks)
        counts["responses_that_failed"] += len(wrong)
        counts["failures_left_out_for_being_empty"] += len(wrong) - len(said)
        counts[f"failures_set_against_{kind}"] += len(said)
    return failures, {name: counts[name] for name in _COUNTS}


def _label(sample: Sample) -> tuple[str | None, str]:
    """Return what grades the sample, and its label. A single vote or a tie grades nothing."""
    if sample.is_checked:
        return "the_task", sample.question.answer
    if sample.question.answer:
        return "a_gold_answer", sample.question.answer
    votes = sample.votes(trusts_answer=True)
    if votes is None or votes.label is None:
        return None, ""
    if not votes.by_majority:
        return "the_task", votes.label
    is_clear = votes.p1 > votes.p2 and votes.votes[0][1] > 1
    return "their_majority" if is_clear else None, votes.label


def _reference(sample: Sample, right: Sequence[str], label: str) -> tuple[str, str]:
    if right:
        return "a_right_response", right[0]
    kind = "the_gold_solution" if sample.solution else "the_gold_answer_alone" if label else "nothing"
    return kind, reference_for(replace(sample.problem, answer=label), "gold answer")
