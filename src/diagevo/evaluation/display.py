"""Scores and differences as text."""

from collections.abc import Collection, Sequence

from diagevo.base.console import table
from diagevo.evaluation.comparison import Difference
from diagevo.evaluation.scores import AVERAGES, Scores, TaskScores
from diagevo.method.statistics import Estimate


def percent(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return "-"
    value, low, high = (f"{100 * number:{sign}.1f}" for number in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"


def points(change: Estimate) -> str:
    value, low, high = (f"{100 * number:+.1f}" for number in (change.value, change.low, change.high))
    return f"{value} points (paired 95 % interval {low} to {high})"


def _judged(task: TaskScores) -> str:
    return ("at least " if task.unjudged_responses and task.judged_accuracy else "") + percent(task.judged_accuracy)


def _notes(name: str, task: TaskScores) -> list[str]:
    notes = [
        f"{name}: pass@{k} {percent(task.pass_at_k[k])}, maj@{k} {percent(majority)}"
        for k, majority in task.maj_at_k.items()
    ]
    if task.unjudged_responses:
        notes.append(f"{name}: {task.unjudged_responses:,} responses have no verdict. The same command asks again.")
    if task.trained_on:
        notes.append(f"{name}: {task.training_note}")
    if task.prompts_too_long:
        notes.append(f"{name}: {task.prompts_too_long:,} questions fill the model's context, and count as wrong.")
    return notes


def describe_scores(scores: Scores, names: Collection[str] = ()) -> str:
    """Lay out the named tasks and their averages, or else all."""
    tasks = {name: task for name, task in scores.tasks.items() if name in names or not names}
    rows = [["task", "questions", "accuracy %", "no answer %", "truncated %", "judged %"]]
    for name, task in tasks.items():
        available = f" of {task.questions_available:,}" if task.questions < task.questions_available else ""
        shares = [f"{100 * share:.1f}" for share in (task.no_answer, task.truncated)]
        rows.append([name, f"{task.questions:,}{available}", percent(task.accuracy), *shares, _judged(task)])
    for name, mean in scores.averages.items():
        if tasks.keys() & set(AVERAGES[name]):
            rows.append([f"{name} average", "", percent(mean.accuracy), "", "", percent(mean.judged_accuracy)])
    lines = table(rows if any(task.judge for task in tasks.values()) else [row[:-1] for row in rows])
    notes = [f"  {note}" for name, task in tasks.items() for note in _notes(name, task)]
    return "\n".join([f"\n{scores.model}, with 95 % intervals", *map(str.rstrip, lines), *notes, ""])


def describe_differences(differences: Sequence[Difference]) -> str:
    rows: list[list[object]] = [["task", "questions", "A %", "B %", "B - A, with its 95 % interval"]]
    for row in differences:
        rows.append([row.title, row.questions, f"{100 * row.a:.1f}", f"{100 * row.b:.1f}", percent(row.b_minus_a, "+")])
    return "\n".join(table(rows))
