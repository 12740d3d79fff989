"""Groups runs that differ only in their seed, and chooses the round that each is scored at."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.evaluation.comparison import by_question
from diagevo.evaluation.scores import Scores, question_scores
from diagevo.recipe.changes import differing
from diagevo.report.facts import Facts, names_apart, read_facts
from diagevo.store.run_directory import RunDirectory, seed_runs

UNTRAINED = "untrained"
_KEYS_NAMED = 8

Marks = dict[Any, float]  # a score for each question


@dataclass
class Scored:
    """One checkpoint of a run. Round 0 is the untrained model."""

    facts: Facts
    round: int
    was_chosen: bool = False  # by the stop rule

    @property
    def scores(self) -> Scores:
        return self.facts.scores[self.round]

    @cached_property
    def marks(self) -> dict[tuple[str, bool], Marks]:
        """By task, and by whether they are the judge's. Those count only if it has ruled on every answer."""
        marks = {}
        for name, task in self.scores.tasks.items():
            details = by_question(self.facts.scores_folder(self.round) / task.details)
            for judged in (False, True) if task.whole_judged_accuracy else (False,):
                marks[name, judged] = dict(zip(details, question_scores(list(details.values()), judged), strict=True))
        return marks

    @property
    def tokens(self) -> int:
        """A round that the stop rule chose also cost the rounds after it."""
        last = self.facts.best.judged_up_to if self.facts.best and self.was_chosen else self.round
        return sum(each.tokens for each in self.facts.rounds if each.number <= last)


@dataclass
class Row:
    name: str
    seeds: list[Scored]

    @cached_property
    def untrained(self) -> "Row":
        return Row(UNTRAINED, [Scored(each.facts, 0) for each in self.seeds if 0 in each.facts.scores])


def read_rows(sources: Sequence[str], number: int | None) -> list[Row]:
    groups: list[list[Facts]] = []
    for facts in _read_runs(sources):
        group = next((each for each in groups if set(differing([each[0].settings, facts.settings])) <= {"seed"}), None)
        if group is None:
            groups.append([facts])
        elif twin := next((each for each in group if each.settings["seed"] == facts.settings["seed"]), None):
            warn(f"{facts.root} is left out: it has the settings and the seed of {twin.root}.")
        else:
            group.append(facts)
    rows = [Row(name, _scored(group, number)) for name, group in zip(_names(groups), groups, strict=True)]
    rows = [row for row in rows if row.seeds]
    if not rows:
        raise InputError("No run has scores to show" + ("." if number is None else f" for round {number}."))
    for row in rows:
        _warn_of_settings(row, rows[0])
    return rows


def _read_runs(sources: Sequence[str]) -> list[Facts]:
    folders = []
    for root in (Path(source).expanduser() for source in sources):
        seeds = seed_runs(root)
        folders += seeds if seeds and not RunDirectory(root).exists() else [*seeds, RunDirectory.existing(root).root]
    runs = [read_facts(path, with_questions=False) for path in {path.resolve(): path for path in folders}.values()]
    for facts in runs:
        for note in facts.notes:
            warn(f"{facts.root}: {note}")
        if not facts.settings:
            warn(f"{facts.root} is left out: it has no recipe that can be read.")
    return [facts for facts in runs if facts.settings]


def _names(groups: Sequence[Sequence[Facts]]) -> list[str]:
    """Name each group after its folder, with as much of the path as tells the groups apart."""
    names = names_apart([_folder_of(group) for group in groups], reserved=UNTRAINED)
    seeds = (" ".join(str(facts.settings["seed"]) for facts in group) for group in groups)
    return [f"{name} (seed {own})" if names.count(name) > 1 else name for name, own in zip(names, seeds, strict=True)]


def _folder_of(group: Sequence[Facts]) -> Path:
    folders = [facts.root.resolve() for facts in group]
    folders = [each.parent if re.fullmatch(r"seed-\d+", each.name) else each for each in folders]
    if len(set(folders)) == 1:
        return folders[0]
    stems = {re.sub(r"([\W_]+(s|seed))?[\W_]*\d+$", "", each.name) for each in folders}  # such as mine-0 and mine-1
    return folders[0].with_name(min(stems)) if len(stems) == 1 and min(stems) else folders[0]


def _scored(group: Sequence[Facts], number: int | None) -> list[Scored]:
    """Take one round for all seeds, unless a stop rule has chosen each one's own."""
    scored = [rounds for facts in group if (rounds := set(facts.scores) - {0})]
    common = set.intersection(*scored) if scored else set()
    found = []
    for facts in group:
        best = facts.best if number is None and facts.is_finished else None
        wanted = max(common, default=-1) if number is None else number
        if best:
            wanted = best.round
        if wanted not in facts.scores:
            has = ", ".join(map(str, facts.scores)) or "none"
            lacking = f"no scores of round {wanted}" if best or number is not None else "no scored round to share"
            advice = "`diagevo eval` scores a run" if facts.is_finished else "It is unfinished"
            warn(f"{facts.root} is left out: it has {lacking} (scored rounds: {has}). {advice}.")
            continue
        if number is None and not best and wanted < facts.last_round:
            warn(f"{facts.root} is shown at round {wanted} of {facts.last_round}, the latest that its row has scored.")
        found.append(Scored(facts, wanted, was_chosen=bool(best)))
    return found


def _warn_of_settings(row: Row, first: Row) -> None:
    if keys := [key for key in differing([r.seeds[0].facts.settings for r in (first, row)]) if key != "seed"]:
        named = ", ".join(keys[:_KEYS_NAMED]) + f" and {len(keys) - _KEYS_NAMED} more" * (len(keys) > _KEYS_NAMED)
        warn(f"The settings of {row.name} differ from those of {first.name}, so it has its own row: {named}.")
    if keys := differing([each.facts.machine for each in row.seeds]):
        warn(f"The seeds of {row.name} were trained with different settings of the machine: {', '.join(keys)}.")
