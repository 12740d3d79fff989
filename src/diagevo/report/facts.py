"""Reads what a report shows. A run may be unfinished or lack files; what cannot be read is noted and left out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from diagevo.base.errors import InputError
from diagevo.base.files import MARKER, RECIPE
from diagevo.evaluation.checkpoints import scores_of_round
from diagevo.evaluation.comparison import Difference, compare
from diagevo.evaluation.scores import Scores
from diagevo.method.glossary import voter_of
from diagevo.method.memory import Memory
from diagevo.recipe.changes import flattened, without_endpoints
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.schema import Recipe
from diagevo.store.audits import Audit, audit_paths, read_audit
from diagevo.store.candidate_rows import Row, add_training, candidate_rows
from diagevo.store.records import (
    DIAGNOSIS,
    BestRound,
    DiagnosisRecord,
    last_round,
    read_best,
    read_diagnosis,
    read_memory,
)
from diagevo.store.run_directory import CURRICULUM, FETCH, MEMORY, SOLVER, RunDirectory, StageRecord, round_name
from diagevo.store.schedule import Schedule, present_records


@dataclass
class Round:
    number: int
    voter: str
    records: dict[str, StageRecord] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)  # also those that await their vote, or that the run started from
    audits: list[Audit] = field(default_factory=list)

    def stats(self, stage: str) -> dict[str, Any]:
        return self.records[stage].stats if stage in self.records else {}

    @property
    def tokens(self) -> int:
        return sum(record.stats["usage"]["completion_tokens"] for record in self.records.values())

    @property
    def candidates(self) -> list[Row]:
        return self.rows if "vote" in self.records else []

    @property
    def voted(self) -> list[Row]:
        return [row for row in self.candidates if row["p1"] is not None and row["reason"] != "duplicate"]

    @property
    def written(self) -> list[Row]:
        """The challenger's well-formed candidates, kept or not."""
        return [row for row in self.candidates if row["question"] and row["mode"] != "given"]

    @property
    def questions(self) -> list[str]:
        return [row["question"] for row in self.written]


@dataclass
class Facts:
    """Of a run, or of a folder that `diagevo diagnose` wrote, which has only a `diagnosis` and a `memory`."""

    root: Path
    name: str
    model: str | None = None
    state: str = ""
    is_finished: bool = False
    last_round: int = 0
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key, those that decide what is learnt
    machine: dict[str, Any] = field(default_factory=dict)  # those that only change the rounding
    rounds: list[Round] = field(default_factory=list)
    memory: Memory | None = None
    diagnosis: DiagnosisRecord | None = None
    scores: dict[int, Scores] = field(default_factory=dict)  # 0 is the untrained model
    gains: list[Difference] = field(default_factory=list)  # of `shown_round` over the untrained model
    best: BestRound | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # those that its stages printed

    def scores_folder(self, number: int) -> Path:
        return RunDirectory(self.root).scores_folder(number)

    def voter(self, number: int) -> str:
        """Name the model that cast a round's votes, which is also the one that the round's training started from."""
        return voter_of(RunDirectory(self.root).round_before(number, SOLVER))

    @property
    def shown_round(self) -> int:
        """The round that the run hands over, if that is a scored one, and else the latest that is scored."""
        return self.best.round if self.best and self.best.round and self.best.round in self.scores else max(self.scores)

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.note(f"Left out: {error}")

    def note(self, text: str) -> None:
        """Add a note. It leaves out the run's place on this machine, because a report is passed around."""
        self.notes.append(text.replace(f"{self.root}/", ""))


def read_facts(source: Path, with_questions: bool = True) -> Facts:
    facts = Facts(source, source.resolve().name)
    if RunDirectory(source).exists():
        _read_run(RunDirectory.existing(source), facts, with_questions)
    elif (record := read_diagnosis(source)) and record.stats:
        facts.diagnosis, facts.memory = record, read_memory(source / MEMORY)
        facts.warnings = record.stats["warnings"]
        is_plugin = record.stats.get("backend") == "plug-in"
        author = "a plug-in" if is_plugin else record.settings["diagnostician"]["name"]
        facts.state = f"Diagnosis of {', '.join(record.sources)} by {author}"
    elif record:
        raise InputError(f"The diagnosis in {source} is unfinished. The same `diagevo diagnose` command finishes it.")
    else:
        raise InputError(f"{source} is neither a run directory nor a diagnosis: it has no {MARKER} or {DIAGNOSIS}.")
    return facts


def _read_run(run: RunDirectory, facts: Facts, with_questions: bool) -> None:
    records = present_records(run)
    last = max((number for number, _ in records), default=1)
    if (run.root / RECIPE).exists():
        with facts.noting_faults():
            recipe = load_recipe(run.root / RECIPE)
            facts.model, last = recipe.model.name, max(last, last_round(run, recipe.rounds))
            _take_settings(recipe, records.values(), facts)
            facts.best = read_best(run)
    left = Schedule.of(run).steps(last)[len(records) :]
    facts.state = f"Unfinished: next is round {left[0][0]} {left[0][1]}, of {last} rounds" if left else "Finished"
    facts.is_finished, facts.last_round = not left, last

    rounds: dict[int, Round] = {}
    for (number, stage), record in records.items():
        if stage != FETCH:
            rounds.setdefault(number, Round(number, facts.voter(number))).records[stage] = record
            facts.warnings += [f"Round {number} {stage}: {text}" for text in record.stats["warnings"]]
    facts.rounds = list(rounds.values())
    for number in sorted({0, *(number for number, _ in records)}):
        with facts.noting_faults():
            if scores := scores_of_round(run, number):
                facts.scores[number] = scores
    if not with_questions:
        return
    for each in facts.rounds:
        _read_round(run, each, facts)
    for (number, _), record in reversed(records.items()):
        if facts.memory is None and f"{round_name(number)}/{MEMORY}" in record.outputs:
            with facts.noting_faults():
                facts.memory = read_memory(run.path(number, MEMORY))
    if 0 in facts.scores and max(facts.scores):
        with facts.noting_faults():
            folders = facts.scores_folder(0), facts.scores_folder(facts.shown_round)
            facts.gains = compare(*folders, facts.note, like_with_like=True)


def _take_settings(recipe: Recipe, records: Iterable[StageRecord], facts: Facts) -> None:
    deciding = recipe.model_dump(mode="json", exclude={"runtime", "evaluation", "publish", "report_to"})
    facts.settings = flattened(without_endpoints(deciding))
    for record in records:  # of a plug-in or of the user's material, the content counts and not the name
        facts.settings |= record.plugins | {f"{section}.data": digest for section, digest in record.sources.items()}
    facts.machine = flattened({"runtime": recipe.runtime.model_dump(include={"backend", "precision", "cpu_precision"})})


def _read_round(run: RunDirectory, each: Round, facts: Facts) -> None:
    with facts.noting_faults():
        each.rows = candidate_rows(run, each.number, each.records, with_responses=False)
    with facts.noting_faults():
        add_training(each.rows, run.path(each.number, ""), each.records, with_responses=False)
    outputs = {name: file for record in run.records(each.number).values() for name, file in record.outputs.items()}
    curriculum = outputs.get(f"{round_name(each.number)}/{CURRICULUM}")
    for path in audit_paths(run, each.number):
        with facts.noting_faults():
            if curriculum and (audit := read_audit(path)) and audit.curriculum_sha256 == curriculum.sha256:
                each.audits.append(audit)
            else:
                facts.note(f"Left out: {path} audits a curriculum that has since been made again.")


def names_apart(folders: Sequence[Path], reserved: str = "") -> list[str]:
    """Name each folder with as much of its path as tells it from the others."""
    paths = [folder.resolve().parts for folder in folders]
    names = [parts[-1] for parts in paths]
    for depth in range(2, max(map(len, paths), default=0)):
        taken = Counter([reserved, *dict(zip(paths, names, strict=True)).values()])
        names = ["/".join(path[-depth:]) if taken[name] > 1 else name for name, path in zip(names, paths, strict=True)]
    return names
