"""The four steps that turn failures into causes: extract, deduplicate, place, merge.

Steps 2 to 4 go in waves, each a few batches of calls. As when failures are taken one at a time, a description becomes
a cause only after the diagnostician has set it against every similar one that came before it.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from diagevo.method.diagnosis import prompts as schemas
from diagevo.method.diagnosis.diagnostician import Diagnostician, Request
from diagevo.method.diagnosis.memory_draft import MemoryDraft
from diagevo.method.diagnosis.skill_nodes import SkillNodes, wording
from diagevo.method.memory import Evidence
from diagevo.method.protocols import Embedder
from diagevo.method.records import Failure
from diagevo.method.settings import Cosine, Count, Settings

Outcome = Literal["known", "duplicate", "new", "slip", "unusable"]

_SMALLEST_WAVE = 16
# New causes in a wave. They are placed without seeing each other's nodes, so a young memory takes few at a time.
_FEWEST_NEW, _MOST_NEW = 4, 32


class DiagnosisSettings(Settings):
    theta_dup: Cosine = 0.5
    theta_merge: Cosine = 0.5
    top_nodes: Count = 5
    max_failures: Count | None = None


@dataclass(frozen=True)
class Diagnosis:
    """What became of one failure. `reply` is the diagnostician's text in step 1."""

    question_id: str
    failed_response: str
    reply: str
    outcome: Outcome
    cause_id: str | None = None


@dataclass
class _Case:
    """The failures that step 1 described in the same words."""

    description: str
    evidence: dict[int, Evidence] = field(default_factory=dict)  # by the failure's position
    compared: int = 0  # how many of the memory's causes, oldest first, it is known not to repeat
    cause_id: str | None = None


class Diagnoser:
    """Adds a round's failures to `draft`."""

    def __init__(
        self,
        draft: MemoryDraft,
        diagnostician: Diagnostician,
        embedder: Embedder,
        settings: DiagnosisSettings,
        largest_wave: int = 1024,
    ) -> None:
        self.nodes = SkillNodes(draft, diagnostician, embedder, settings.top_nodes, settings.theta_merge)
        self._draft, self._diagnostician, self._embedder = draft, diagnostician, embedder
        self._theta_dup, self._largest_wave = settings.theta_dup, largest_wave
        self._outcomes: dict[int, tuple[Outcome, str | None]] = {}

    def diagnose(self, failures: Sequence[Failure], on_progress: Callable[[int], object] = bool) -> list[Diagnosis]:
        """`on_progress` is told how many more failures are filed."""
        self._outcomes = {}
        replies = self._diagnostician.ask("extract", [self._extraction(failure) for failure in failures])
        cases: dict[str, _Case] = {}
        for position, (failure, reply) in enumerate(zip(failures, replies, strict=True)):
            if reply.content is None or (cause := reply.content["cause"]) is None:
                self._outcomes[position] = "slip" if reply.content else "unusable", None
                continue
            evidence = self._evidence(failure, reply.content["divergence"])
            if cause in failure.cause_ids:
                self._draft.assign(cause, evidence)
                self._outcomes[position] = "known", cause
            else:
                cases.setdefault(wording(cause), _Case(cause)).evidence[position] = evidence
        on_progress(len(self._outcomes))

        waiting, size = deque(cases.values()), _SMALLEST_WAVE
        while waiting:
            wave = [waiting.popleft() for _ in range(min(size, self._largest_wave, len(waiting)))]
            filed_before, put_off = len(self._outcomes), self._file(wave)
            waiting.extendleft(reversed(put_off))
            size = max(_SMALLEST_WAVE, 2 * (len(wave) - len(put_off)))
            on_progress(len(self._outcomes) - filed_before)
        return [
            Diagnosis(failure.question_id, failure.failed_response, reply.text, *self._outcomes[position])
            for position, (failure, reply) in enumerate(zip(failures, replies, strict=True))
        ]

    def _extraction(self, failure: Failure) -> Request:
        shown = ("question", "pseudo_label", "agreeing_response", "failed_response")
        known = _listed({cause_id: self._draft.descriptions[cause_id] for cause_id in failure.cause_ids})
        return schemas.extract_schema(failure.cause_ids), {
            "known_causes": known,
            **{n: getattr(failure, n) for n in shown},
        }

    def _evidence(self, failure: Failure, divergence: str) -> Evidence:
        kept = ("question_id", "question", "pseudo_label", "agreeing_response", "failed_response")
        return Evidence(
            round=self._draft.round, divergence=divergence, **{name: getattr(failure, name) for name in kept}
        )

    def _file(self, wave: Sequence[_Case]) -> list[_Case]:
        """Returns the cases that must wait for the next wave."""
        novel = self._unlike_the_memory(wave)
        room = min(max(len(self._draft.nodes), _FEWEST_NEW), _MOST_NEW)
        novel, put_off = novel[:room], novel[room:]

        names = {f"P{number}": case for number, case in enumerate(novel, 1)}
        described = [(name, case.description) for name, case in names.items()]
        cosines = self._embedder.cosines(*[[case.description for case in novel]] * 2)
        earlier = [self._similar(described[:place], row[:place]) for place, row in enumerate(cosines)]
        repeats = self._duplicates(novel, earlier)

        new = [case for case, repeated in repeats if repeated is None]
        for case, node_id in zip(new, self.nodes.place([case.description for case in new]), strict=True):
            self._settle(case, node_id and self._draft.add_cause(case.description, node_id), is_new=True)
        self.nodes.merge_similar()
        for case, repeated in repeats:
            if repeated and names[repeated].cause_id:
                self._settle(case, names[repeated].cause_id)
            elif repeated:  # what it repeats could not be placed
                put_off.append(case)
        return put_off

    def _unlike_the_memory(self, wave: Sequence[_Case]) -> list[_Case]:
        causes = list(self._draft.descriptions.items())
        by_wording = {wording(description): cause_id for cause_id, description in causes}
        for case in wave:
            if same := by_wording.get(wording(case.description)):
                self._settle(case, same)
        wave = [case for case in wave if not case.cause_id]
        cosines = self._embedder.cosines([case.description for case in wave], [text for _, text in causes])
        similar = [self._similar(causes[c.compared :], row[c.compared :]) for c, row in zip(wave, cosines, strict=True)]
        novel = []
        for case, repeated in self._duplicates(wave, similar):
            case.compared = len(causes)
            if repeated:
                self._settle(case, repeated)
            else:
                novel.append(case)
        return novel

    def _similar(self, causes: Sequence[tuple[str, str]], cosines: Sequence[float]) -> dict[str, str]:
        import numpy as np  # slow to import, and a recipe imports this module

        above = np.flatnonzero(np.asarray(cosines) > self._theta_dup).tolist()
        return dict(causes[place] for place in sorted(above, key=lambda place: -cosines[place]))

    def _duplicates(self, cases: Sequence[_Case], similar: Sequence[dict[str, str]]) -> list[tuple[_Case, str | None]]:
        """Each case with the one of its `similar` that it repeats, or None. One with an unusable reply is left out."""
        requests = [
            (schemas.deduplicate_schema(list(shown)), {"cause": case.description, "similar_causes": _listed(shown)})
            for case, shown in zip(cases, similar, strict=True)
            if shown
        ]
        replies, found = iter(self._diagnostician.ask("deduplicate", requests)), []
        for case, shown in zip(cases, similar, strict=True):
            if content := next(replies).content if shown else {"duplicate_of": None}:
                found.append((case, content["duplicate_of"]))
            else:
                self._settle(case, None)
        return found

    def _settle(self, case: _Case, cause_id: str | None, is_new: bool = False) -> None:
        case.cause_id = cause_id
        for count, (position, evidence) in enumerate(case.evidence.items()):
            if cause_id:
                self._draft.assign(cause_id, evidence)
            outcome: Outcome = "unusable" if not cause_id else "new" if is_new and not count else "duplicate"
            self._outcomes[position] = outcome, cause_id


def _listed(causes: Mapping[str, str]) -> str:
    return "\n".join(f"{cause_id}: {description}" for cause_id, description in causes.items()) or "none"
