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

    # Runs are compared after the same number of rounds, as a difference would otherwise be one of training time.
    scored = [(place, run) for place, run in enumerate(runs) if set(run.scores) - {0}]
    common = set.intersection(*(set(run.scores) - {0} for _, run in scored)) if scored else set()
    for place, run in enumerate(runs):
        if run.scores:
            number = max(common.intersection(run.scores) or run.scores)
            for task, scores in run.scores[number].tasks.items():
                trained_on = " (test-time training)" * bool(scores.trained_on)
                put(f"{task}, %", place, f"{100 * scores.accuracy.value:.1f} after round {number}{trained_on}")
    for place, run in scored[1:]:
        _, first = scored[0]
        if not common:
            run.note(f"Its scores are not compared with those of {first.name}: no round is scored in all runs.")
            continue
        try:
            changes = compare(first.scores_folder(max(common)), run.scores_folder(max(common)), run.note)
        except InputError:
            run.note(f"Its scores are not compared with those of {first.name}: they share no question.")
            continue
        for change in (change for change in changes if change.grader == "rules"):
            name = f"{change.task} minus {first.name} after round {max(common)}, with its paired 95 % interval"
            put(name, place, percent(change.b_minus_a, "+"))
    return lines
