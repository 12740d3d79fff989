"""What the studies of real models share: the public commands, and the cells of their tables."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from diagevo.evaluation.details import Detail, read_details
from diagevo.evaluation.display import percent
from diagevo.evaluation.scores import question_scores, read_scores
from diagevo.evaluation.statistics import paired_difference
from diagevo.store.run_directory import METRICS, RunDirectory


def diagevo(*arguments: object) -> None:
    if status := subprocess.run([sys.executable, "-m", "diagevo", *map(str, arguments)], stdout=sys.stderr).returncode:
        sys.exit(status)


def marks_of(model: object, folder: Path, *options: object) -> dict[str, list[Detail]]:
    """Score the model, unless the folder has its scores already. Return each task's marks."""
    diagevo("eval", model, *options, "--output-dir", folder)
    scores = read_scores(folder)
    assert scores
    return {name: read_details(folder / task.details) for name, task in scores.tasks.items()}


def accuracy(details: Sequence[Detail]) -> str:
    return f"{100 * fmean(question_scores(details)):.1f}"


def gain(before: Sequence[Detail], after: Sequence[Detail]) -> str:
    if [detail.question for detail in before] != [detail.question for detail in after]:
        sys.exit("Two arms were scored on different questions.")
    if before == after:
        return ""
    return percent(paired_difference(question_scores(before), question_scores(after), len(before[0].responses)), "+")


def answers(details: Sequence[Detail]) -> list[str]:
    """The share of responses with an answer, and the accuracy of those."""
    marks = [mark for each in details for found, mark in zip(each.extracted, each.correct, strict=True) if found]
    responses = sum(len(detail.responses) for detail in details)
    return [f"{100 * len(marks) / responses:.1f}", f"{100 * fmean(marks):.1f}" if marks else "-"]


def cost(run: RunDirectory) -> list[str]:
    rounds = [json.loads(run.path(number, METRICS).read_bytes())["stages"] for number in run.rounds()]
    stages = [stage for each in rounds for stage in each.values()]
    totals = [
        sum(stage["usage"]["completion_tokens"] for stage in stages),
        sum(each["train_solver"]["questions"] for each in rounds),
        sum(len(each["train_solver"]["updates"]) for each in rounds),
        sum(stage["seconds"] for stage in stages) / 60,
    ]
    return [f"{total:,.0f}" for total in totals]


def print_table(header: Sequence[str], rows: dict[str, list[str]]) -> None:
    lines = [["Model", *header], ["---"] * (len(header) + 1), *([arm, *cells] for arm, cells in rows.items())]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")
