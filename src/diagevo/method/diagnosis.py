"""The four steps that turn failures into causes: extract, deduplicate, place, merge."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from diagevo.method import diagnosis_prompts as schemas
from diagevo.method.diagnosis_prompts import DiagnosticianPrompts
from diagevo.method.memory import Evidence
from diagevo.method.memory_draft import MemoryDraft
from diagevo.method.protocols import Completion, Embedder, Prompt, Sampler, Sampling
from diagevo.method.records import Failure
from diagevo.method.settings import Cosine, Count, Settings

Outcome = Literal["known", "duplicate", "new", "slip", "unusable"]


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


class _UnusableReply(Exception):
    pass


@dataclass
class Diagnoser:
    """Adds a round's failures to `draft`. An unusable reply is counted; nothing is made up in its place."""

    draft: MemoryDraft
    sampler: Sampler
    embedder: Embedder
    prompts: DiagnosticianPrompts
    sampling: Sampling
    settings: DiagnosisSettings
    subject: str
    calls: Counter[str] = field(default_factory=Counter)
    unusable_replies: Counter[str] = field(default_factory=Counter)
    merges: int = 0

    def extract(self, failures: Sequence[Failure]) -> list[Completion]:
        """Step 1, for all failures at once: it does not depend on what the others add."""
        prompts = [self._extract_prompt(failure) for failure in failures]
        return [reply for [reply] in self.sampler.sample(prompts, self.sampling)]

    def file(self, failure: Failure, reply: Completion) -> Diagnosis:
        """Steps 2 to 4 for one failure, given its reply from step 1."""
        outcome: Outcome
        try:
            extracted = self._read("extract", schemas.extract_schema(failure.cause_ids), reply)
            outcome, cause_id = self._file(failure, extracted)
        except _UnusableReply:
            outcome, cause_id = "unusable", None
        return Diagnosis(failure.question_id, failure.failed_response, reply.text, outcome, cause_id)

    def _extract_prompt(self, failure: Failure) -> Prompt:
        return self.prompts.build(
            "extract",
            self.subject,
            schemas.extract_schema(failure.cause_ids),
            question=failure.question,
            pseudo_label=failure.pseudo_label,
            agreeing_response=failure.agreeing_response,
            failed_response=failure.failed_response,
            known_causes=self._listed(failure.cause_ids),
        )

    def _file(self, failure: Failure, extracted: dict[str, Any]) -> tuple[Outcome, str | None]:
        cause = extracted["cause"]
        if cause is None:
            return "slip", None
        evidence = Evidence(
            round=self.draft.round,
            question_id=failure.question_id,
            question=failure.question,
            pseudo_label=failure.pseudo_label,
            agreeing_response=failure.agreeing_response,
            failed_response=failure.failed_response,
            divergence=extracted["divergence"],
        )
        if cause in failure.cause_ids:
            self.draft.assign(cause, evidence)
            return "known", cause
        ids, descriptions = list(self.draft.descriptions), list(self.draft.descriptions.values())
        ranked = [(ids[position], cosine) for position, cosine in self.embedder.search(cause, descriptions)]
        if duplicate := self._deduplicate(cause, ranked):
            self.draft.assign(duplicate, evidence)
            return "duplicate", duplicate
        return "new", self._place(cause, ranked, evidence)

    def _deduplicate(self, cause: str, ranked: Sequence[tuple[str, float]]) -> str | None:
        for cause_id, _ in ranked:
            if _wording(self.draft.descriptions[cause_id]) == _wording(cause):
                return cause_id
        similar = [cause_id for cause_id, cosine in ranked if cosine > self.settings.theta_dup]
        if not similar:
            return None
        schema = schemas.deduplicate_schema(similar)
        return self._ask("deduplicate", schema, cause=cause, similar_causes=self._listed(similar))["duplicate_of"]

    def _place(self, cause: str, ranked: Sequence[tuple[str, float]], evidence: Evidence) -> str:
        closest_member: dict[str, str] = {}
        for cause_id, _ in ranked:
            closest_member.setdefault(self.draft.node_of[cause_id], cause_id)
        shown = list(closest_member)[: self.settings.top_nodes]
        nodes = "\n".join(f"{node_id}: {self._node_text(node_id, closest_member[node_id])}" for node_id in shown)
        reply = self._ask("place", schemas.place_schema(shown), cause=cause, nodes=nodes or "none")
        if existing_id := reply["node"] or self._labelled(reply["skill"]):
            return self.draft.add_cause(cause, existing_id, evidence)
        node_id = self.draft.add_node(reply["skill"])
        cause_id = self.draft.add_cause(cause, node_id, evidence)
        # Only a new label can make a pair that has not been asked about.
        while merged_id := self._merge(node_id):
            node_id = merged_id
        return cause_id

    def _merge(self, node_id: str) -> str | None:
        """Merge the node with the most similar one that the diagnostician accepts, and return the merged node."""
        label = self.draft.nodes[node_id].label
        others = [node for node in self.draft.nodes.values() if node.id != node_id]
        for position, cosine in self.embedder.search(label, [node.label for node in others]):
            other = others[position]
            if _wording(other.label) == _wording(label):
                merged_label: str | None = label
            elif cosine > self.settings.theta_merge:
                merged_label = self._merged_label(other.id, node_id)
            else:
                break
            if merged_label:
                self.merges += 1
                return self.draft.merge(other.id, node_id, merged_label)
        return None

    def _merged_label(self, *node_ids: str) -> str | None:
        first, second = (
            self._node_text(node_id, next(cause for cause, node in self.draft.node_of.items() if node == node_id))
            for node_id in node_ids
        )
        try:
            return self._ask("merge", schemas.merge_schema(), first=first, second=second)["merged_label"]
        except _UnusableReply:
            return None  # counted; the failure is filed already, and the nodes stay apart

    def _labelled(self, label: str) -> str | None:
        return next((node.id for node in self.draft.nodes.values() if _wording(node.label) == _wording(label)), None)

    def _node_text(self, node_id: str, cause_id: str) -> str:
        return f"{self.draft.nodes[node_id].label} (for example: {self.draft.descriptions[cause_id]})"

    def _listed(self, cause_ids: Iterable[str]) -> str:
        return "\n".join(f"{cause_id}: {self.draft.descriptions[cause_id]}" for cause_id in cause_ids) or "none"

    def _ask(self, step: str, schema: dict[str, Any], **values: str) -> dict[str, Any]:
        prompt = self.prompts.build(step, self.subject, schema, **values)
        [[reply]] = self.sampler.sample([prompt], self.sampling)
        return self._read(step, schema, reply)

    def _read(self, step: str, schema: dict[str, Any], reply: Completion) -> dict[str, Any]:
        from jsonschema import Draft202012Validator  # slow to import, and a recipe imports this module

        self.calls[step] += 1
        try:
            parsed = json.loads(reply.text)
        except (ValueError, RecursionError):
            parsed = None
        if not Draft202012Validator(schema).is_valid(parsed):
            self.unusable_replies[step] += 1
            raise _UnusableReply
        return parsed


def _wording(phrase: str) -> str:
    return phrase.casefold().rstrip(".")
