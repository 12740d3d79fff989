"""How the runs of an overlay differ: in their settings, and in what came of them."""

import json
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

from diagevo.base.console import duration
from diagevo.base.errors import InputError
from diagevo.evaluation.comparison import compare
from diagevo.evaluation.display import percent
from diagevo.recipe.changes import differing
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


def outcomes(runs: Sequence[Facts]) -> Lines:
    def total(stage: str, key: str) -> Callable[[Facts], str]:
        return lambda run: f"{sum(each.stats(stage).get(key, 0) for each in run.rounds):,}"

    def causes(state: str) -> Callable[[Facts], str]:
        return lambda run: f"{sum(cause.state == state for cause in run.memory.causes):,}" if run.memory else _NONE

    measures = {
        "Rounds trained": lambda run: str(sum("train_solver" in each.records for each in run.rounds)),
        "Candidates": total("vote", "candidates"),
        "Kept": total("vote", "kept"),
        "Active causes": causes("active"),
        "Mastered causes": causes("mastered"),
        "Tokens written": lambda run: f"{sum(each.tokens for each in run.rounds):,}",
        "Time": lambda run: duration(sum(r.stats["seconds"] for each in run.rounds for r in each.records.values())),
    }
    return {name: list(map(measure, runs)) for name, measure in measures.items()} | _scores(runs)


def _scores(runs: Sequence[Facts]) -> Lines:
    lines: Lines = {}

    def put(name: str, place: int, text: str) -> None:
        lines.setdefault(name, [_NONE] * len(runs))[place] = text

    scored = [(place, run, max(run.scores)) for place, run in enumerate(runs) if run.scores]
    for place, run, number in scored:
        for task, scores in run.scores[number].tasks.items():
            put(f"{task}, %", place, f"{100 * scores.accuracy.value:.1f} after round {number}")
    for place, run, number in scored[1:]:
        _, first, its_number = scored[0]
        try:
            changes = compare(first.scores_folder(its_number), run.scores_folder(number), run.note)
        except InputError:
            run.note(f"Its scores are not compared with those of {first.name}: they share no question.")
            continue
        for change in (change for change in changes if change.grader == "rules"):
            put(
                f"{change.task} minus {first.name}, with its paired 95 % interval",
                place,
                percent(change.b_minus_a, "+"),
            )
    return lines
