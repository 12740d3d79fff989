"""`diagevo diagnose`: a memory and its report from a user's samples, by the same steps as in a run."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from diagevo.base.console import say, table, warn
from diagevo.base.errors import InputError
from diagevo.base.faults import explained
from diagevo.base.files import MARKER
from diagevo.method.records import Failure
from diagevo.recipe.changes import differences
from diagevo.recipe.releases import Start
from diagevo.recipe.schema import Recipe
from diagevo.report.page import refresh_report
from diagevo.stages import settings_of
from diagevo.store.records import DiagnosisRecord, read_diagnosis, read_memory, write_diagnosis
from diagevo.store.run_directory import DIAGNOSES, MEMORY, REPORT, RunDirectory, exclusive
from diagevo.store.unfinished import Unfinished
from diagevo.tools.samples import Sample

_CAUSES_PRINTED = 10
_UNFINISHED = "diagnose.unfinished"


def diagnose_samples(samples: Sequence[Sample], source: Path, recipe: Recipe, folder: Path) -> None:
    failures, counts = find_failures(samples)
    say("\n".join(table([[name.replace("_", " "), count] for name, count in counts.items() if count])))
    if not counts["responses_graded"]:
        raise InputError(
            f"{source} cannot be graded: no question has a gold answer or a majority. Name the gold answers with "
            "--answer-column, or give several responses to each question."
        )
    record = DiagnosisRecord(
        sources=[source.resolve().name],
        failures_sha256=hashlib.sha256(ascii([astuple(failure)[:-1] for failure in failures]).encode()).hexdigest(),
        settings=settings_of(recipe, "diagnose"),
        samples=counts,
    )
    _is_done(folder, record)  # a folder of other things is refused before anything is put in it
    with exclusive(folder), explained("The diagnosis", "diagnose", folder):
        if _is_done(folder, record):
            say("These failures are already diagnosed.")
        else:
            record.stats = _diagnose(failures, recipe.model_copy(update={"start": Start()}), folder, record)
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
    if changes := [*changes, *differences(earlier.settings, record.settings)]:
        raise InputError(f"{folder} holds another diagnosis ({'; '.join(changes)}). Choose another --output.")
    return True


def _diagnose(failures: Sequence[Failure], recipe: Recipe, folder: Path, record: DiagnosisRecord) -> dict[str, Any]:
    from diagevo.run.execution import execute
    from diagevo.run.preflight import check_diagnosis
    from diagevo.stages import Context
    from diagevo.stages.diagnose import file_failures

    check_diagnosis(recipe)
    write_diagnosis(folder, record)
    context = Context(recipe, RunDirectory(folder), 1, "diagnose", folder, Unfinished(folder / _UNFINISHED))
    return execute(context, lambda context: file_failures(context, failures, {}))


# In the order in which they are shown.
_COUNTS = (
    "questions_graded_by_a_gold_answer",
    "questions_graded_by_their_majority",
    "questions_left_out_for_lack_of_a_majority",
    "responses_graded",
    "responses_that_failed",
    "failures_left_out_for_being_empty",
    "failures_set_against_a_right_response",
    "failures_set_against_the_gold_solution",
    "failures_set_against_the_gold_answer_alone",
)


def find_failures(samples: Sequence[Sample]) -> tuple[list[Failure], dict[str, int]]:
    """The failures, and counts of how they were found."""
    failures: list[Failure] = []
    counts: Counter[str] = Counter()
    for sample in samples:
        gold = sample.question.answer
        if not (label := gold or _majority(sample)):
            counts["questions_left_out_for_lack_of_a_majority"] += 1
            continue
        marks = sample.marks if gold and sample.marks else [sample.is_same(each, label) for each in sample.answers]
        right = [text for text, mark in zip(sample.responses, marks, strict=True) if mark]
        wrong = [text for text, mark in zip(sample.responses, marks, strict=True) if not mark]
        said = list(filter(str.strip, wrong))
        kind, reference = _reference(sample, right, label)
        failures += [Failure(sample.id, sample.question.asked, label, (), text, reference, "given") for text in said]
        counts["questions_graded_by_a_gold_answer" if gold else "questions_graded_by_their_majority"] += 1
        counts["responses_graded"] += len(marks)
        counts["responses_that_failed"] += len(wrong)
        counts["failures_left_out_for_being_empty"] += len(wrong) - len(said)
        counts[f"failures_set_against_{kind}"] += len(said)
    return failures, {name: counts[name] for name in _COUNTS}


def _majority(sample: Sample) -> str | None:
    """A lone vote or a tie is none."""
    votes = sample.tally
    return votes.label if votes.p1 > votes.p2 and votes.votes[0][1] > 1 else None


def _reference(sample: Sample, right: Sequence[str], label: str) -> tuple[str, str]:
    if right:
        return "a_right_response", right[0]
    if sample.solution:
        return "the_gold_solution", sample.solution
    return "the_gold_answer_alone", f"(No response was right.) The gold answer is \\boxed{{{label}}}."
