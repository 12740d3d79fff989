"""The table's numbers: means over seeds, and differences whose intervals cover seeds and questions."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.commands.table.rows import UNTRAINED, Marks, Row, Scored
from diagevo.evaluation.scores import AVERAGES
from diagevo.method.statistics import Estimate, average, over_seeds, paired_difference
from diagevo.recipe.changes import differing


class Column(NamedTuple):
    name: str
    tasks: tuple[str, ...]  # several for an average
    is_judged: bool


class Cell(NamedTuple):
    mean: float
    deviation: float | None  # over seeds
    difference: Estimate | None


class Line(NamedTuple):
    name: str
    seeds: int
    rounds: str
    tokens: float  # that the models of one seed wrote, on average
    cells: list[Cell | None]


class Table(NamedTuple):
    columns: list[str]
    lines: list[Line]
    against: str  # what the differences are taken from


def tabulate(rows: Sequence[Row], against: str | None) -> Table:
    shown = [*_untrained_rows(rows), *rows]
    base = None if against in (None, UNTRAINED) else _named(shown, against or "")
    columns, lines = _columns(shown), []
    _warn_of_unlike_scoring(rows)
    for row in shown:
        other = base or (row.untrained if any(row is each for each in rows) else row)
        if not other.seeds:
            warn(f"{row.name} has no difference, because its untrained model is not scored. Run `diagevo eval`.")
        elif other is not row and (len(row.seeds) == 1 or (base and len(base.seeds) == 1 and base.seeds[0].round)):
            warn(f"The intervals of {row.name} leave out the spread between runs of a row that has only one seed.")
        rounds = ", ".join(map(str, sorted({each.round for each in row.seeds})))
        cells = [_cell(row, other, column) for column in columns]
        trained_on = any(task.trained_on for each in row.seeds for task in each.scores.tasks.values())
        name = row.name + " (test-time training)" * trained_on
        lines.append(Line(name, len(row.seeds), rounds, fmean(each.tokens for each in row.seeds), cells))
    return Table([column.name for column in columns], lines, base.name if base else "the row's untrained model")


def _untrained_rows(rows: Sequence[Row]) -> list[Row]:
    """Rows share one if they start from the same model, and it was asked the same questions in the same way."""
    found: dict[str, tuple[Row, dict[int, Scored]]] = {}
    for row in (row for row in rows if row.untrained.seeds):
        first = row.untrained.seeds[0]
        tasks = {
            task: (_protocol(first, task), scores.questions) for task, scores in sorted(first.scores.tasks.items())
        }
        _, seeds = found.setdefault(repr((first.scores.checkpoint, tasks)), (row, {}))
        seeds.update({each.facts.settings["seed"]: each for each in row.untrained.seeds})
    return [Row(UNTRAINED + f" ({row.name})" * (len(found) > 1), list(seeds.values())) for row, seeds in found.values()]


def _named(rows: Sequence[Row], name: str) -> Row:
    path = Path(name).expanduser().resolve()
    trained = [row for row in rows if any(each.round for each in row.seeds)]
    found = [row for row in rows if row.name == name] or [
        row for row in trained if any(path in (root := each.facts.root.resolve(), root.parent) for each in row.seeds)
    ]
    if len(found) != 1:
        raise InputError(f"--against {name!r} must name one row: {', '.join(repr(row.name) for row in rows)}.")
    return found[0]


def _columns(rows: Sequence[Row]) -> list[Column]:
    checkpoints = [each for row in rows for each in row.seeds]
    groups = {task: (task,) for each in checkpoints for task in each.scores.tasks}
    return [
        Column(name + " (judged)" * is_judged, tasks, is_judged)
        for is_judged in (False, True)
        for name, tasks in {**groups, **{f"{group} average": tasks for group, tasks in AVERAGES.items()}}.items()
        if any(all((task, is_judged) in each.marks for task in tasks) for each in checkpoints)
    ]


def _protocol(scored: Scored, task: str) -> dict[str, Any]:
    scores = scored.scores.tasks[task]
    keys = ("subject", "solver.prompts", "solver.stop") if scores.protocol.get("prompts") == "solver" else ()
    asking = {key: scored.facts.settings.get(key) for key in keys}
    return {key: value for key, value in scores.protocol.items() if key != "seed"} | asking | {"judge": scores.judge}


def _warn_of_unlike_scoring(rows: Sequence[Row]) -> None:
    checkpoints = [each for row in rows for each in (*row.seeds, *row.untrained.seeds)]
    for task in dict.fromkeys(task for each in checkpoints for task in each.scores.tasks):
        first, *others = (each for each in checkpoints if task in each.scores.tasks)
        if keys := differing([_protocol(each, task) for each in (first, *others)]):
            warn(f"{task}: the models were scored with different settings: {', '.join(keys)}.")
        if unlike := [each for each in others if each.marks[task, False].keys() != first.marks[task, False].keys()]:
            warn(
                f"{task}: {unlike[0].facts.root} was scored on different questions than {first.facts.root}. A mean is "
                "over a run's own questions, and a difference over those that both sides have."
            )


def _cell(row: Row, other: Row, column: Column) -> Cell | None:
    ours, theirs = _marks(row, column), _marks(other, column)
    if not ours:
        warn(f"{row.name} has no {column.name}, because not all its seeds are scored on it.")
        return None
    means = _by_seed(ours)
    responses = min(each.scores.tasks[task].protocol["responses"] for each in row.seeds for task in column.tasks)
    difference = _difference(theirs, ours, responses) if theirs and other is not row else None
    return Cell(fmean(means), stdev(means) if len(means) > 1 else None, difference)


def _marks(row: Row, column: Column) -> list[list[Marks]] | None:
    """Return the marks by task and seed, or None if a seed lacks a task."""
    marks = [[each.marks.get((task, column.is_judged), {}) for each in row.seeds] for task in column.tasks]
    return marks if row.seeds and all(map(all, marks)) else None


def _by_seed(marks: Sequence[Sequence[Marks]]) -> list[float]:
    return [fmean(fmean(task.values()) for task in tasks) for tasks in zip(*marks, strict=True)]


def _difference(before: list[list[Marks]], after: list[list[Marks]], responses: int) -> Estimate | None:
    changes, sides = [], (list[list[Marks]](), list[list[Marks]]())
    for pair in zip(before, after, strict=True):
        if not (shared := [key for key in pair[0][0] if all(key in marks for side in pair for marks in side)]):
            return None
        for side, seeds in zip(sides, pair, strict=True):
            side.append([{key: marks[key] for key in shared} for marks in seeds])
        a, b = ([fmean(marks[key] for marks in seeds) for key in shared] for seeds in pair)
        changes.append(paired_difference(a, b, responses))
    return over_seeds(average(changes), *map(_by_seed, sides))
