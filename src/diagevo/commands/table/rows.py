"""Groups runs that differ only in their seed, and chooses the round that each is scored at."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.evaluation.scores import Scores
from diagevo.recipe.changes import differing
from diagevo.report.facts import Facts, read_facts
from diagevo.store.run_directory import RunDirectory, seed_runs

UNTRAINED = "untrained"
_KEYS_NAMED = 8


@dataclass
class Scored:
    """One checkpoint of a run. Round 0 is the untrained model."""

    facts: Facts
    round: int
    was_chosen: bool = False  # by the stop rule

    @property
    def scores(self) -> Scores:
        return self.facts.scores[self.round]

    @property
    def folder(self) -> Path:
        return self.facts.scores_folder(self.round)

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
    rows = [
        Row(name, seeds)
        for name, group in zip(_names(groups), groups, strict=True)
        if (seeds := _scored(group, number))
    ]
    if not rows:
        raise InputError("No run has scores to show" + ("." if number is None else f" for round {number}."))
    for row in rows:
        _warn_of_settings(row, rows[0])
    return rows


def _read_runs(sources: Sequence[str]) -> list[Facts]:
    runs = {}
    for source in sources:
        root = Path(source).expanduser()
        seeds = seed_runs(root)
        for path in [*seeds, root] if RunDirectory(root).exists() or not seeds else seeds:
            if (place := RunDirectory.existing(path).root.resolve()) not in runs:
                runs[place] = read_facts(path, with_questions=False)
    for facts in runs.values():
        for note in facts.notes:
            warn(f"{facts.root}: {note}")
        if not facts.settings:
            warn(f"{facts.root} is left out: it has no recipe that can be read.")
    return [facts for facts in runs.values() if facts.settings]


def _names(groups: Sequence[Sequence[Facts]]) -> list[str]:
    """Name each group after its folder, with as much of the path as tells the groups apart."""
    paths = [_folder_of(group).parts for group in groups]
    names = [parts[-1] for parts in paths]
    for depth in range(2, max(map(len, paths), default=0)):
        taken = set(zip(names, paths, strict=True))
        clashes = Counter([UNTRAINED, *(name for name, _ in taken)])
        names = ["/".join(p[-depth:]) if clashes[name] > 1 else name for name, p in zip(names, paths, strict=True)]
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
        is_chosen = number is None and facts.best and facts.is_finished
        wanted = facts.best.round if is_chosen and facts.best else max(common, default=-1) if number is None else number
        if wanted not in facts.scores:
            has = ", ".join(map(str, facts.scores)) or "none"
            lacking = f"no scores of round {wanted}" if is_chosen or number is not None else "no scored round to share"
            advice = "`diagevo eval` scores a run" if facts.is_finished else "It is unfinished"
            warn(f"{facts.root} is left out: it has {lacking} (scored rounds: {has}). {advice}.")
            continue
        if number is None and not is_chosen and wanted < facts.last_round:
            warn(f"{facts.root} is shown at round {wanted} of {facts.last_round}, the latest that its row has scored.")
        found.append(Scored(facts, wanted, bool(is_chosen)))
    return found


def _warn_of_settings(row: Row, first: Row) -> None:
    if keys := [key for key in differing([r.seeds[0].facts.settings for r in (first, row)]) if key != "seed"]:
        named = ", ".join(keys[:_KEYS_NAMED]) + f" and {len(keys) - _KEYS_NAMED} more" * (len(keys) > _KEYS_NAMED)
        warn(f"The settings of {row.name} differ from those of {first.name}, so it has its own row: {named}.")
    if keys := differing([each.facts.machine for each in row.seeds]):
        warn(f"The seeds of {row.name} were trained with different settings of the machine: {', '.join(keys)}.")
