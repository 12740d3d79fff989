"""The diagnosis as the paper has it: extract each failure's cause, then deduplicate, place and merge one at a time.

`waves` does the last three steps for many causes at once.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.diagnosis.skill_nodes import SkillNodes, wording
from diagevo.method.diagnosis.steps import Comparison, Steps, Unusable
from diagevo.method.memory import Evidence
from diagevo.method.protocols import Embedder
from diagevo.method.records import Failure
from diagevo.method.settings import Cosine, Count, Settings

Outcome = Literal["known", "duplicate", "new", "slip", "unusable"]
_LIKE, _UNEXPLAINED = "Solve questions like this one: ", "Solve the kinds of question that went wrong before"
_LONGEST_QUESTION = 300  # characters, in a description


class DiagnosisSettings(Settings):
    theta_dup: Cosine = 0.5
    """Causes whose cosine with a new one is above this are shown as its possible duplicates."""
    theta_merge: Cosine = 0.5
    """Two skill nodes whose cosine is above this may be merged."""
    top_nodes: Count = 5
    """The number K of skill nodes that are shown when a new cause is placed."""
    max_failures: Count | None = None
    """Diagnose a uniform sample of at most this many failures in a round. Null diagnoses all."""


@dataclass(frozen=True)
class Diagnosis:
    """What became of one failure. `reply` is what the diagnostician wrote about it in step 1."""

    question_id: str
    failed_response: str
    reply: str
    outcome: Outcome
    cause_id: str | None = None


@dataclass
class Case:
    """The failures that step 1 described in the same words."""

    description: str
    evidence: dict[int, Evidence] = field(default_factory=dict)  # by the failure's position
    compared: int = 0  # how many of the memory's causes, oldest first, it is known not to repeat
    cause_id: str | None = None
    setbacks: int = 0  # unusable replies about it


class Diagnoser:
    """Adds a round's failures to `draft`. No phrase is stored for which `is_copy` holds."""

    def __init__(
        self,
        draft: MemoryDraft,
        steps: Steps,
        embedder: Embedder,
        settings: DiagnosisSettings,
        is_copy: Callable[[str], bool] = lambda phrase: False,
    ) -> None:
        self._is_copy = cache(is_copy)
        self.nodes = SkillNodes(draft, steps, embedder, settings.top_nodes, settings.theta_merge, self._is_copy)
        self._draft, self._steps, self._embedder, self._theta_dup = draft, steps, embedder, settings.theta_dup

    def diagnose(self, failures: Sequence[Failure], on_progress: Callable[[int], object] = bool) -> list[Diagnosis]:
        """File the failures, and return what became of each. `on_progress` is told how many more are filed."""
        self._outcomes: dict[int, tuple[Outcome, str | None]] = {}
        self._on_progress = on_progress
        known = self._draft.descriptions
        failures = [replace(each, causes={name: known[name] for name in each.cause_ids}) for each in failures]
        findings = self._steps.extract(failures)  # step 1
        cases: dict[str, Case] = {}
        unexplained: dict[str, Case] = {}
        for position, (failure, (cause, divergence, _)) in enumerate(zip(failures, findings, strict=True)):
            if not isinstance(cause, str):
                self._record(position, "slip" if cause is None else "unusable")
            elif cause in known:
                self._draft.assign(cause, self._evidence(failure, divergence))
                self._record(position, "known", cause)
            elif self._is_copy(cause):
                question = " ".join(failure.question.split())[-_LONGEST_QUESTION:]  # a passage stands before it
                case = unexplained.setdefault(question, Case(_LIKE + question))
                case.evidence[position] = self._evidence(failure, "")
            else:
                cases.setdefault(wording(cause), Case(cause)).evidence[position] = self._evidence(failure, divergence)
        self._waiting = list(cases.values())
        while waiting := self._waiting:
            self._waiting = []
            self._file(waiting)
        self.copies = sum(len(case.evidence) for case in unexplained.values())
        self._file_by_question(unexplained)
        return [
            Diagnosis(failure.question_id, failure.failed_response, finding.reply, *self._outcomes[position])
            for position, (failure, finding) in enumerate(zip(failures, findings, strict=True))
        ]

    def _file(self, cases: Sequence[Case]) -> None:
        for case in cases:
            if self._deduplicate([case]):  # step 2
                self._place([case])  # step 3
                self.nodes.merge_similar()  # step 4

    def _file_by_question(self, cases: Mapping[str, Case]) -> None:
        """Where the diagnostician only copied an example, similar questions form a cause, which the first describes."""
        known = self._draft.descriptions
        own = {text.removeprefix(_LIKE): name for name, text in known.items() if text.startswith(_LIKE)}
        for question, case in cases.items():
            [cosines] = self._embedder.cosines([question], list(own))
            similar = self._similar([(name, text) for text, name in own.items()], cosines)
            if same := own.get(question) or next(iter(similar), None):
                self._assign(case, same)
            else:
                own[question] = self._draft.add_cause(case.description, self.nodes.node_of(_UNEXPLAINED))
                self._assign(case, own[question], is_new=True)

    def _deduplicate(self, cases: Sequence[Case]) -> list[Case]:
        """File the cases that repeat a cause of the memory, and return the others."""
        causes = list(self._draft.descriptions.items())
        by_wording = {wording(description): cause_id for cause_id, description in causes}
        for case in cases:
            if same := by_wording.get(wording(case.description)):
                self._assign(case, same)
        cases = [case for case in cases if not case.cause_id]
        cosines = self._embedder.cosines([case.description for case in cases], [text for _, text in causes])
        similar = [
            self._similar(causes[c.compared :], row[c.compared :]) for c, row in zip(cases, cosines, strict=True)
        ]
        novel = []
        for case, repeated in self._repeats(cases, similar):
            case.compared = len(causes)
            if repeated:
                self._assign(case, repeated)
            else:
                novel.append(case)
        return novel

    def _similar(self, causes: Sequence[tuple[str, str]], cosines: Sequence[float]) -> dict[str, str]:
        """Return the causes whose cosine exceeds theta_dup, the most similar first."""
        import numpy as np  # slow to import, and a recipe imports this module

        above = np.flatnonzero(np.asarray(cosines) > self._theta_dup).tolist()
        return dict(causes[place] for place in sorted(above, key=lambda place: -cosines[place]))

    def _repeats(self, cases: Sequence[Case], similar: Sequence[dict[str, str]]) -> list[tuple[Case, str | None]]:
        """Pair each case with the similar cause that it repeats, or None. One with an unusable reply is left out."""
        asked = [Comparison(case.description, shown) for case, shown in zip(cases, similar, strict=True) if shown]
        replies, found = iter(self._steps.deduplicate(asked)), []
        for case, shown in zip(cases, similar, strict=True):
            if isinstance(repeated := next(replies) if shown else None, Unusable):
                self._set_back(case)
            else:
                found.append((case, repeated))
        return found

    def _place(self, cases: Sequence[Case]) -> None:
        """Make each case a new cause in a skill node."""
        for case, node_id in zip(cases, self.nodes.place([case.description for case in cases]), strict=True):
            if node_id:
                self._assign(case, self._draft.add_cause(case.description, node_id), is_new=True)
            else:
                self._set_back(case)

    def _assign(self, case: Case, cause_id: str, is_new: bool = False) -> None:
        """Count the case's failures for a cause."""
        case.cause_id = cause_id
        for count, (position, evidence) in enumerate(case.evidence.items()):
            self._draft.assign(cause_id, evidence)
            self._record(position, "new" if is_new and not count else "duplicate", cause_id)

    def _set_back(self, case: Case) -> None:
        """An unusable reply costs one failure, and the others are asked about again.

        Each further one costs twice as many, so that a wording which never gets a usable reply takes few calls.
        """
        for position in list(case.evidence)[: 2**case.setbacks]:
            del case.evidence[position]
            self._record(position, "unusable")
        case.setbacks += 1
        if case.evidence:
            self._waiting.append(case)

    def _record(self, position: int, outcome: Outcome, cause_id: str | None = None) -> None:
        self._outcomes[position] = outcome, cause_id
        self._on_progress(1)

    def _evidence(self, failure: Failure, divergence: str) -> Evidence:
        copied = {name: value for name, value in vars(failure).items() if name in Evidence.model_fields}
        return Evidence(round=self._draft.round, divergence=divergence, **copied)
