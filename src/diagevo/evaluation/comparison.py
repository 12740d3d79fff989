"""The paired difference between two checkpoints' scores."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.evaluation.details import Detail, read_details
from diagevo.evaluation.scores import AVERAGES, Scores, TaskScores, group_averages, question_scores, read_scores
from diagevo.method.statistics import Estimate, paired_difference
from diagevo.recipe.changes import differing

_NO_OTHER_TASK = {"seed", "backend", "precision"}  # these settings change only chance and rounding


@dataclass(frozen=True)
class Difference:
    task: str
    grader: str  # "rules" or "judge"
    questions: int
    a: float
    b: float
    b_minus_a: Estimate

    @property
    def title(self) -> str:
        return f"{self.task} (judged)" if self.grader == "judge" else self.task


def compare(
    folder_a: Path, folder_b: Path, warn: Callable[[str], None] = warn, like_with_like: bool = False
) -> list[Difference]:
    """With `like_with_like`, leave out a task that the two were asked differently, as the change is not the model's."""
    a, b = _scores(folder_a), _scores(folder_b)
    shared = [name for name in a.tasks if name in b.tasks]
    if not shared:
        raise InputError(f"{folder_a} ({', '.join(a.tasks)}) and {folder_b} ({', '.join(b.tasks)}) share no task.")
    if lone := sorted(set(a.tasks) ^ set(b.tasks)):
        warn(f"Only one of the two has {', '.join(lone)}.")
    rows = []
    for name in shared:
        task_a, task_b = a.tasks[name], b.tasks[name]
        left, right = by_question(folder_a / task_a.details), by_question(folder_b / task_b.details)
        pairs = [(detail, right[key]) for key, detail in left.items() if key in right]
        if not pairs:
            raise InputError(f"{name}: the two were scored on different questions, so there is nothing to pair.")
        if left.keys() != right.keys():
            warn(f"{name}: {len(left):,} and {len(right):,} questions; only the {len(pairs):,} in both are compared.")
        if changed := differing([task_a.protocol, task_b.protocol]):
            warn(f"{name}: the two were scored with different settings: {', '.join(changed)}.")
        if not like_with_like and (note := task_b.training_note or task_a.training_note):  # the report has its own
            warn(f"{name}: {note}")
        if like_with_like and not _NO_OTHER_TASK.issuperset(changed):
            continue
        rows.append(_difference(name, pairs, judged=False))
        if _have_one_judge(name, task_a, task_b, warn):
            rows.append(_difference(name, pairs, judged=True))
    return rows + _averages(rows, "rules") + _averages(rows, "judge")


def change(folder_a: Path, folder_b: Path, name: str) -> Difference | None:
    """Return the difference on one task, or None unless both were asked its questions, and in the same way."""
    a, b = (scores.tasks.get(name) if scores else None for scores in map(read_scores, (folder_a, folder_b)))
    if not a or not b or not _NO_OTHER_TASK.issuperset(differing([a.protocol, b.protocol])):
        return None
    left, right = by_question(folder_a / a.details), by_question(folder_b / b.details)
    if left.keys() != right.keys():
        return None
    return _difference(name, [(left[key], right[key]) for key in left], judged=False)


def _scores(folder: Path) -> Scores:
    if scores := read_scores(folder):
        return scores
    raise InputError(f"{folder} has no scores. Give a folder that `diagevo eval` wrote.")


def by_question(path: Path) -> dict[tuple[str, str, int], Detail]:
    """Read details by their question's text and gold answer, because a position depends on the copy of the data."""
    seen: Counter[tuple[str, str]] = Counter()
    keyed = {}
    for detail in read_details(path):
        seen[detail.question, detail.answer] += 1
        keyed[detail.question, detail.answer, seen[detail.question, detail.answer]] = detail
    return keyed


def _have_one_judge(name: str, a: TaskScores, b: TaskScores, warn: Callable[[str], None]) -> bool:
    is_whole = a.judge == b.judge and not a.unjudged_responses and not b.unjudged_responses
    if not is_whole:
        warn(f"{name}: judged scores are left out, because the same judge has not ruled on all answers of both.")
    return is_whole and a.judge is not None


def _difference(name: str, pairs: Sequence[tuple[Detail, Detail]], judged: bool) -> Difference:
    a, b = (question_scores(side, judged) for side in zip(*pairs, strict=True))
    responses = min(len(detail.responses) for detail in pairs[0])
    grader = "judge" if judged else "rules"
    return Difference(name, grader, len(pairs), fmean(a), fmean(b), paired_difference(a, b, responses))


def _averages(rows: Sequence[Difference], grader: str) -> list[Difference]:
    by_task = {row.task: row for row in rows if row.grader == grader}
    averages = []
    for group, mean in group_averages({name: row.b_minus_a for name, row in by_task.items()}).items():
        members = [by_task[name] for name in AVERAGES[group]]
        a, b = fmean(row.a for row in members), fmean(row.b for row in members)
        averages.append(Difference(f"{group} average", grader, sum(row.questions for row in members), a, b, mean))
    return averages
