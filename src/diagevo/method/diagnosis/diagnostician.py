"""Asks the diagnostician, a batch at a time, and checks its replies."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from diagevo.method.diagnosis.prompts import DiagnosticianPrompts
from diagevo.method.protocols import Sampler, Sampling

Request = tuple[dict[str, Any], dict[str, str]]  # the reply's schema, and the values for the step's template


@dataclass(frozen=True)
class Reply:
    text: str
    content: dict[str, Any] | None  # None when it is unusable


@dataclass
class Diagnostician:
    """An unusable reply is counted; nothing is made up in its place."""

    sampler: Sampler
    prompts: DiagnosticianPrompts
    sampling: Sampling
    subject: str
    calls: Counter[str] = field(default_factory=Counter)
    unusable_replies: Counter[str] = field(default_factory=Counter)
    batches: int = 0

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


def _parsed(text: str, schema: dict[str, Any]) -> dict[str, Any] | None:
    from jsonschema import Draft202012Validator  # slow to import, and a recipe imports this module

    try:
        content = json.loads(text)
        json.dumps(content, ensure_ascii=False).encode()  # half of a surrogate pair could not be stored
    except (ValueError, RecursionError):
        return None
    return content if Draft202012Validator(schema).is_valid(content) else None
