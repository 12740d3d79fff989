"""`diagevo diagnose`: a memory and its report from a user's samples, by the same steps as in a run."""

import hashlib
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.base.faults import explained
from diagevo.base.format_version import MARKER
from diagevo.base.summary import table
from diagevo.method.records import Failure
from diagevo.recipe.releases import Start
from diagevo.recipe.schema import Recipe
from diagevo.report.page import refresh_report
from diagevo.run.resume import differences, settings_of
from diagevo.stages.catalog import BY_NAME
from diagevo.store.diagnosis_folder import DiagnosisRecord, read_diagnosis, write_diagnosis
from diagevo.store.memory_file import read_memory
from diagevo.store.run_directory import DIAGNOSES, MEMORY, REPORT, RunDirectory, exclusive
from diagevo.store.unfinished import Unfinished
from diagevo.tools.failures import find_failures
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
        failures_sha256=hashlib.sha256(ascii(list(map(astuple, failures))).encode()).hexdigest(),
        settings=settings_of(recipe, BY_NAME["diagnose"]),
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
    from diagevo.stages.context import Context
    from diagevo.stages.diagnose import file_failures

    check_diagnosis(recipe)
    write_diagnosis(folder, record)
    context = Context(recipe, RunDirectory(folder), 1, "diagnose", folder, Unfinished(folder / _UNFINISHED))
    return execute(context, lambda context: file_failures(context, failures, {}))
