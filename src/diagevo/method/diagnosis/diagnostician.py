"""Answers the four steps with a language model, and checks its replies."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from diagevo.method.diagnosis import prompts as schemas
from diagevo.method.diagnosis.prompts import DiagnosticianPrompts
from diagevo.method.diagnosis.steps import Comparison, Finding, Placement, Skill, Unusable
from diagevo.method.protocols import Sampler, Sampling
from diagevo.method.records import Failure

Request = tuple[dict[str, Any], dict[str, str]]  # the reply's schema, and the values for the step's template


@dataclass(frozen=True)
class Reply:
    text: str
    content: dict[str, Any] | None  # None when it is unusable


@dataclass
class Diagnostician:
    sampler: Sampler
    prompts: DiagnosticianPrompts
    sampling: Sampling
    subject: str
    calls: Counter[str] = field(default_factory=Counter)
    unusable_replies: Counter[str] = field(default_factory=Counter)
    batches: int = 0

    def extract(self, failures: Sequence[Failure]) -> list[Finding]:
        return [
            Finding(**reply.content, reply=reply.text) if reply.content else Finding(Unusable.REPLY, reply=reply.text)
            for reply in self.ask("extract", list(map(extract_request, failures)))
        ]

    def deduplicate(self, comparisons: Sequence[Comparison]) -> list[str | Unusable | None]:
        requests = [
            (schemas.deduplicate_schema(list(similar)), {"cause": description, "similar_causes": _listed(similar)})
            for description, similar in comparisons
        ]
        replies = self.ask("deduplicate", requests)
        return [reply.content["duplicate_of"] if reply.content else Unusable.REPLY for reply in replies]

    def place(self, placements: Sequence[Placement]) -> list[str | Unusable]:
        requests = []
        for description, nodes in placements:
            listed = _listed({node_id: _described(skill) for node_id, skill in nodes.items()})
            requests.append((schemas.place_schema(list(nodes)), {"cause": description, "nodes": listed}))
        replies = [reply.content for reply in self.ask("place", requests)]
        return [(reply["node"] or reply["skill"]) if reply else Unusable.REPLY for reply in replies]

    def merge(self, pairs: Sequence[tuple[Skill, Skill]]) -> list[str | None]:
        requests = [(schemas.merge_schema(), {"first": _described(a), "second": _described(b)}) for a, b in pairs]
        return [reply.content["merged_label"] if reply.content else None for reply in self.ask("merge", requests)]

    def ask(self, step: str, requests: Sequence[Request]) -> list[Reply]:
        if not requests:
            return []
        prompts = [self.prompts.build(step, self.subject, schema, **values) for schema, values in requests]
        texts = [completion.text for [completion] in self.sampler.sample(prompts, self.sampling)]
        replies = [Reply(text, _parsed(text, schema)) for text, (schema, _) in zip(texts, requests, strict=True)]
        self.batches += 1
        self.calls[step] += len(replies)
        self.unusable_replies.update(step for reply in replies if reply.content is None)
        return replies


def extract_request(failure: Failure) -> Request:
    return schemas.extract_schema(failure.cause_ids), {**vars(failure), "known_causes": _listed(failure.causes)}


def _listed(by_id: Mapping[str, str]) -> str:
    return "\n".join(f"{name}: {text}" for name, text in by_id.items()) or "none"


def _described(skill: Skill) -> str:
    return f"{skill.label} (for example: {skill.example})"


def _parsed(text: str, schema: dict[str, Any]) -> dict[str, Any] | None:
    from jsonschema import Draft202012Validator  # slow to import, and a recipe imports this module

    try:
        content = json.loads(text)
        json.dumps(content, ensure_ascii=False).encode()  # half of a surrogate pair could not be stored
    except (ValueError, RecursionError):
        return None
    return content if Draft202012Validator(schema).is_valid(content) else None
