"""`diagevo show`: a run's candidates in the terminal, with their votes and their responses in full."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from statistics import fmean

from diagevo.base.console import counted, printable
from diagevo.base.errors import InputError
from diagevo.base.secrets import without_tokens
from diagevo.method.glossary import FATES, FORMAT_FAULTS, fate, voter_of
from diagevo.method.memory import Cause, Memory
from diagevo.method.voting import PASSES
from diagevo.report.weaknesses import with_interval
from diagevo.store.candidate_rows import Row, add_training, candidate_rows, success_in_training
from diagevo.store.records import read_memory
from diagevo.store.run_directory import MEMORY, SOLVER, RunDirectory, StageRecord
from diagevo.store.schedule import present_records
from diagevo.tasks.settings import TaskSettings
from diagevo.tasks.subjects import BY_EQUALITY
from diagevo.tasks.task import Task, combined

_BRIEF_CHARACTERS = 100
_BRIEF = "{:<11}  {:<8}  {:<14}  {:>4}  {:>8}  {:>10}  {}"
_TERM = re.compile(r'"([^"]*)"?|([^\s"]+)')  # as in the report: a phrase in quotes, or a word


@dataclass(frozen=True)
class Selection:
    round: int | None = None
    reason: str | None = None
    mode: str | None = None
    cause: str | None = None
    id: str | None = None
    search: str | None = None

    def takes(self, row: Row) -> bool:
        text = f"{row['question'] or row['output']}\n{row['pseudo_label'] or ''}\n{row['document_id'] or ''}"
        return (
            all(getattr(self, key) in (None, row[key]) for key in ("reason", "mode", "id"))
            and self.cause in (None, *row["cause_ids"])
            and all(_folded(phrase or word) in _folded(text) for phrase, word in _TERM.findall(self.search or ""))
        )


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


class Listing:
    """The candidates that a selection takes. Only one round is in memory at a time."""

    def __init__(self, run: RunDirectory, selection: Selection) -> None:
        self._run, self._selection = run, selection
        self._records: dict[int, dict[str, StageRecord]] = {}
        for (number, stage), record in present_records(run).items():
            self._records.setdefault(number, {})[stage] = record
        memories = [path for number in self._records if (path := run.path(number, MEMORY)).exists()]
        self._memory = read_memory(memories[-1]) if memories else Memory()
        self._causes = {cause.id: cause for cause in self._memory.causes}
        self._check()

    def _check(self) -> None:
        wanted, root, rounds = self._selection, self._run.root, [number for number in self._records if number]
        if wanted.round not in (None, *rounds):
            raise InputError(f"{root} has no round {wanted.round}. It has: {', '.join(map(str, rounds)) or 'none'}.")
        if wanted.cause not in (None, *self._causes):
            known = ", ".join(list(self._causes)[:20]) + ", ..." * (len(self._causes) > 20)
            raise InputError(f"The memory of {root} has no cause {wanted.cause!r}. It has: {known or 'none'}.")
        votes = (stages["vote"].stats for stages in self._records.values() if "vote" in stages)
        reasons = list(dict.fromkeys([*FATES, *(reason for vote in votes for reason in vote["dropped"])]))
        if wanted.reason not in (None, *reasons):
            hint = "".join(f" Did you mean {near}?" for near in get_close_matches(wanted.reason or "", reasons, n=1))
            raise InputError(f"--reason {wanted.reason!r} is no fate.{hint} The fates are: {', '.join(reasons)}.")

    def _rows(self, with_responses: bool) -> Iterator[Row]:
        for number, stages in self._records.items():
            if self._selection.round in (None, number):
                rows = list(filter(self._selection.takes, candidate_rows(self._run, number, stages, with_responses)))
                add_training(rows, self._run.path(number, ""), stages if rows else (), with_responses)
                yield from ({**row, "voted_by": self._voter(number) if row["votes"] else None} for row in rows)

    def _voter(self, number: int) -> str:
        return voter_of(self._run.round_before(number, SOLVER))

    def as_json(self, brief: bool) -> Iterator[str]:
        """Yield the lines of one JSON object, with a candidate on each."""
        causes = [cause for cause in self._memory.causes if self._selection.cause in (None, cause.id)]
        dumped = [cause.model_dump(exclude=None if self._selection.cause else {"evidence"}) for cause in causes]
        yield without_tokens(f'{{"causes": {json.dumps(dumped)}, "candidates": [')
        for place, row in enumerate(self._rows(with_responses=not brief)):
            yield "," * (place > 0) + without_tokens(json.dumps(row))
        yield "]}"

    def as_text(self, brief: bool) -> Iterator[str]:
        if self._selection.cause:
            yield printable("\n".join(self._cause_lines(self._causes[self._selection.cause], brief)))
        if brief:
            yield _BRIEF.format("id", "mode", "fate", "p1", "rewarded", "label", "question")
        fates: Counter[str] = Counter()
        for row in self._rows(with_responses=not brief):
            fates[row["reason"]] += 1
            success = success_in_training(self._records[row["round"]])
            yield printable(_one_line(row) if brief else "\n".join(self._lines(row, success)))
        yield f"\n{counted(fates.total(), 'candidate')}"
        for reason, count in fates.most_common():
            yield printable(f"{count:>8,} {reason}: {fate(reason).meaning}")

    def _cause_lines(self, cause: Cause, brief: bool) -> Iterator[str]:
        [skill] = (node.label for node in self._memory.nodes if node.id == cause.node_id)
        yield f"Cause {cause.id}, {cause.state.capitalize()}, frequency {cause.frequency:,}: {cause.description}"
        yield f"  Skill: {skill}"
        for each in cause.history:
            tested = ""
            if each.accuracy is not None:
                tested = (
                    f"; {self._voter(each.round)} had a mean p1 of {each.accuracy:.0%} on {each.candidates:,} targeted"
                )
            if found := each.measured:
                rate = with_interval(found.failure_rate, found.low, found.high)
                tested += (
                    f"; {'disagreement' if found.by_votes else 'failure rate'} {rate} on {found.questions:,} questions"
                )
            yield f"  Round {each.round}: {counted(each.failures, 'failure')}{tested}; then {each.state.capitalize()}"
        for example in () if brief else cause.evidence:
            label = f", with the label {example.pseudo_label}" if example.pseudo_label else ""
            yield from block(f"A failure on {example.question_id}", example.question)
            yield from block(f"Agreeing response{label}", example.agreeing_response)
            yield from block("Failed response", example.failed_response)
            yield from block("Where they part", example.divergence or "(not stated)")
        yield "\nThe candidates that targeted it:"

    def _lines(self, row: Row, success: str) -> Iterator[str]:
        yield f"\n{row['id']}  round {row['round']}  {row['mode']}  {row['reason']}"
        yield from question_lines(row)
        for name in row["cause_ids"]:
            yield f"  Targets {name}: {self._described(name)}"
        if row["votes"] is not None:
            yield f"  Votes of {self._voter(row['round'])}, before this round's training: {describe_votes(row)}"
        for place, response in enumerate(row["responses"] or (), 1):
            yield from block(f"Vote {place}{self._mark(row, response)}", response)
        if rewards := [attempt["reward"] for attempt in row["training"]]:
            share = f"{sum(reward > 0 for reward in rewards)} of {counted(len(rewards), 'response')} {success}"
            yield f"  In training: {share}; mean reward {fmean(rewards):+.2f}"
        elif row["reason"] == "kept":
            yield "  In training: GRPO has sampled no response to it."
        for attempt in row["training"]:
            title = f"Update {attempt['update']}, reward {attempt['reward']:+g}{self._mark(row, attempt['response'])}"
            if found := attempt["diagnosis"]:
                cause = found["cause_id"]
                title += f", diagnosed as {f'{cause} ({self._described(cause)})' if cause else found['outcome']}"
            yield from block(title, attempt["response"])

    def _mark(self, row: Row, response: str) -> str:
        """Tell a failure of format from a wrong answer."""
        stages = self._records[row["round"]]
        settings = (stages.get("vote") or stages.get("train_solver") or stages["generate"]).settings
        if settings.get("task") or not settings.get("answers"):  # to read a run, we run none of its code
            return ""
        answers = settings["answers"]
        task = combined([BY_EQUALITY.get(answers["equality"], Task)], TaskSettings(answer_pattern=answers["pattern"]))()
        return ", without an answer" if task.extract_answer(response) is None else ""

    def _described(self, name: str) -> str:
        return self._causes[name].description if name in self._causes else "a cause of another run's memory"


def block(title: str, text: str) -> list[str]:
    return [f"  {title}:", *(f"    {line}" for line in text.split("\n"))]


def question_lines(row: Row) -> Iterator[str]:
    yield from block("Question", row["question"]) if row["question"] else block("Output", row["output"] or "")
    if row["format_fault"]:
        yield f"  {FORMAT_FAULTS[row['format_fault']].meaning}"
    for title, key in (
        ("Source", "document_id"),
        ("Info", "info"),
        ("Repeats", "duplicate_of"),
        ("Label", "pseudo_label"),
    ):
        if row.get(key):
            yield f"  {title}: {row[key]}"


def describe_votes(row: Row) -> str:
    counts = [(vote["answer"], vote["count"]) for vote in row["votes"]]
    if counts and counts[0][0] == PASSES:
        return f"{counts[0][1]} of {row['response_count']} pass the check"
    silent = (row["response_count"] or 0) - sum(count for _, count in counts)
    return ", ".join(
        [
            *(f"{counted(count, 'vote')} for {answer}" for answer, count in counts),
            *[f"{silent} without an answer"] * (silent > 0),
        ]
    )


def _one_line(row: Row) -> str:
    p1 = "" if row["p1"] is None else f"{row['p1']:.0%}"
    trained = f"{sum(each['reward'] > 0 for each in row['training'])}/{len(row['training'])}" if row["training"] else ""
    label, text = _cut(row["pseudo_label"], 10), _cut(row["question"] or row["output"], _BRIEF_CHARACTERS)
    return _BRIEF.format(row["id"], row["mode"], row["reason"], p1, trained, label, text)


def _cut(text: str | None, length: int) -> str:
    line = " ".join((text or "").split())
    return line if len(line) <= length else line[: length - 3] + "..."
