"""A check beyond the vote: the solver is asked whether a question is well-posed, and whether its label holds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from diagevo.method.diagnosis.prompts import Exchange
from diagevo.method.problem import Problem
from diagevo.method.prompts import conversation, fill, slots
from diagevo.method.protocols import Prompt, Sampler, Sampling, Task, seed_from
from diagevo.method.records import exact
from diagevo.method.settings import Count, Settings, Share

CheckReason = Literal["ill_posed", "unverified"]

# The reasoning comes first, so that the verdict can rest on it.
_SCHEMA = {
    "type": "object",
    "properties": {"reasoning": {"type": "string"}, "verdict": {"type": "string", "enum": ["yes", "no"]}},
    "required": ["reasoning", "verdict"],
    "additionalProperties": False,
}


class CheckExamples(Settings):
    question_check: list[Exchange] = []
    """Format examples for the question check, each with a `user` and an `assistant` text."""
    label_check: list[Exchange] = []
    """Format examples for the label check, each with a `user` and an `assistant` text."""


class Verification(Settings):
    """A null template leaves its check out."""

    responses_per_check: Count = 3
    """The number of replies that are sampled for each check."""
    min_share: Share = 0.5
    """A check passes when at least this share of its replies say yes."""
    max_completion_tokens: Count = 1024
    """The token limit of a reply."""
    system: Annotated[str, slots()] = (
        'You check problems in {{subject}}. Reply {"reasoning": ..., "verdict": ...}. The verdict is "yes" or "no".'
    )
    """The system message of both checks."""
    question_check: Annotated[str, slots("question")] | None = (
        "Problem:\n{{question}}\n\nDoes it state everything that is needed, without contradiction, and have exactly "
        "one answer?"
    )
    """The template that asks whether `{{question}}` is well-posed. Null leaves this check out."""
    label_check: Annotated[str, slots("question", "pseudo_label")] | None = (
        "Problem:\n{{question}}\n\nProposed answer: {{pseudo_label}}\n\nTest the answer against each condition of the "
        "problem. Is it correct?"
    )
    """The template that asks whether `{{pseudo_label}}` answers `{{question}}`. Null leaves this check out."""
    examples: CheckExamples = CheckExamples()


@dataclass
class Verifier:
    """Asks the solver both checks. A reply without a verdict is counted, and is taken as a "no"."""

    task: Task
    settings: Verification
    sampler: Sampler
    sampling: Sampling
    subject: str
    seed: int
    unusable_replies: int = 0

    def __call__(self, problems: Sequence[Problem], labels: Sequence[str | None]) -> list[CheckReason | None]:
        """Return for each problem why it is dropped, or None. A label that is None needs no check."""
        reasons: list[CheckReason | None] = [None] * len(problems)
        if self.settings.question_check:
            reasons = [None if passes else "ill_posed" for passes in self.well_posed(problems)]
        if self.settings.label_check:
            places = [place for place, label in enumerate(labels) if label and not reasons[place]]
            # Only the passage can confirm a label.
            labelled = [replace(problems[place], answer=labels[place]) for place in places]
            for place, passes in zip(places, self._passes("label_check", labelled), strict=True):
                reasons[place] = None if passes else "unverified"
        return reasons

    def well_posed(self, problems: Sequence[Problem]) -> list[bool]:
        return self._passes("question_check", [self.task.as_trained(problem) for problem in problems])

    def _passes(self, check: str, problems: Sequence[Problem]) -> list[bool]:
        settings, prompts = self.settings, [self._prompt(check, problem) for problem in problems]
        sampling = replace(self.sampling, max_tokens=settings.max_completion_tokens, stop=())
        groups = self.sampler.sample(prompts, sampling, settings.responses_per_check) if prompts else []
        needed = exact(settings.min_share) * settings.responses_per_check
        return [sum(self._says_yes(reply.text) for reply in group) >= needed for group in groups]

    def _prompt(self, check: str, problem: Problem) -> Prompt:
        settings, question = self.settings, self.task.question_text(problem)
        turns = [(example.user, example.assistant) for example in getattr(settings.examples, check)]
        request = fill(
            getattr(settings, check), subject=self.subject, question=question, pseudo_label=problem.answer or ""
        )
        messages = conversation(fill(settings.system, subject=self.subject), turns, request)
        return Prompt(messages, schema=_SCHEMA, seed=seed_from(self.seed, check, problem.question))

    def _says_yes(self, reply: str) -> bool:
        try:
            return bool(json.loads(reply)["verdict"] == "yes")
        except (ValueError, LookupError, TypeError, RecursionError):
            self.unusable_replies += 1
            return False
