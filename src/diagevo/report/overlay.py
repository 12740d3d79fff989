"""How the runs of an overlay differ: in their settings, and in what came of them."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from diagevo.base.console import duration
from diagevo.base.errors import InputError
from diagevo.evaluation.comparison import compare
from diagevo.evaluation.display import percent, points
from diagevo.evaluation.scores import Scores
from diagevo.recipe.changes import differing
from diagevo.recipe.evaluation import VALIDATION
from diagevo.report.facts import Facts

Lines = dict[str, list[str]]  # a cell for each run
_LONGEST_VALUE = 80
_NONE = "\N{EN DASH}"


def differing_settings(runs: Sequence[Facts]) -> Lines:
    settings = [run.settings | run.machine for run in runs]
    keys = differing([each for each in settings if each])
    return {key: _values([each.get(key) if each else _NONE for each in settings]) for key in keys}


def _values(values: Sequence[Any]) -> list[str]:
    """A report is passed around, so prompts are only numbered, and a path loses its folders."""
    distinct = list(dict.fromkeys(map(json.dumps, values)))

    def shown(value: Any) -> str:
        if len(text := json.dumps(value)) > _LONGEST_VALUE or isinstance(value, dict):
            return f"version {distinct.index(text) + 1}"
        if isinstance(value, str) and value.startswith(("/", "~", ".")):
            return f"{PurePath(value).name} (version {distinct.index(text) + 1})"
        return value if isinstance(value, str) else text

    return list(map(shown, values))


def _comparable(runs: Sequence[Facts]) -> tuple[list[Facts], int]:
    """Return the scored runs and their last common round. A difference would otherwise be one of training time."""
    scored = [run for run in runs if set(run.scores) - {0}]
    return scored, max(set.intersection(*(set(run.scores) for run in scored)), default=0) if scored else 0


def leader(runs: Sequence[Facts]) -> str:
    """Say which run is ahead of the next: on the widest average, or else on the first task that all have."""
    scored, number = _comparable(runs)
    by_run = [_by_breadth(run.scores[number]) for run in scored] if number and len(scored) > 1 else [{}]
    for task in (name for name in by_run[0] if all(name in each for each in by_run)):
        (first, _), (second, _), *_ = sorted(zip(scored, by_run, strict=True), key=lambda pair: -pair[1][task])
        with suppress(InputError):
            changes = compare(second.scores_folder(number), first.scores_folder(number), lambda text: None, True)
            for each in (each for each in changes if (each.task, each.grader) == (task, "rules")):
                verdict = f"{first.name} is ahead" if each.b_minus_a.low > 0 else "No run is measurably ahead"
                return (
                    f"{verdict} on {task} after round {number}: {first.name} has {100 * each.b:.1f} % and "
                    f"{second.name} has {100 * each.a:.1f} %, a difference of {points(each.b_minus_a)}."
                )
    return "No run can be called ahead, because no two have been scored alike after the same round."


def _by_breadth(scores: Scores) -> dict[str, float]:
    averages = {f"{name} average": mean.accuracy.value for name, mean in reversed(scores.averages.items())}
    tasks = sorted(scores.tasks.items(), key=lambda item: item[0] == VALIDATION)  # it chose the rounds
    return averages | {name: task.accuracy.value for name, task in tasks}


def outcomes(runs: Sequence[Facts]) -> Lines:
    scored, common = _comparable(runs)
    columns = [_totals(run) | _scores(run, common) for run in runs]
    for run in scored[1:]:
        columns[runs.index(run)] |= _differences(scored[0], run, common)
    return {name: [column.get(name, _NONE) for column in columns] for each in columns for name in each}


def _totals(run: Facts) -> dict[str, str]:
    states = Counter(cause.state for cause in run.memory.causes) if run.memory else None
    return {
        "Rounds trained": str(sum("train_solver" in each.records for each in run.rounds)),
        "Candidates": f"{sum(each.stats('vote').get('candidates', 0) for each in run.rounds):,}",
        "Kept": f"{sum(each.stats('vote').get('kept', 0) for each in run.rounds):,}",
        "Active causes": _NONE if states is None else f"{states['active']:,}",
        "Mastered causes": _NONE if states is None else f"{states['mastered']:,}",
        "Tokens written": f"{sum(each.tokens for each in run.rounds):,}",
        "Time": duration(sum(record.stats["seconds"] for each in run.rounds for record in each.records.values())),
    }


def _scores(run: Facts, common: int) -> dict[str, str]:
    if not run.scores:
        return {}
    number, cells = common if common and common in run.scores else max(run.scores), {}
    for name, task in run.scores[number].tasks.items():
        trained_on = " (test-time training)" if task.trained_on else ""
        cells[f"{name}, %"] = f"{100 * task.accuracy.value:.1f} after round {number}{trained_on}"
    return cells


def _differences(first: Facts, run: Facts, number: int) -> dict[str, str]:
    why = "no round is scored in all runs"
    if number:
        why = "they share no question"
        with suppress(InputError):
            changes = compare(first.scores_folder(number), run.scores_folder(number), run.note)
            title = f"minus {first.name} after round {number}, with its paired 95 % interval"
            return {f"{each.task} {title}": percent(each.b_minus_a, "+") for each in changes if each.grader == "rules"}
    run.note(f"Its scores are not compared with those of {first.name}: {why}.")
    return {}
