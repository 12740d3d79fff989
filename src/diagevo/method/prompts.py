"""The challenger's and the solver's prompts, and the templates that all prompts are made of."""

import random
import re
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from diagevo.method.protocols import Message, Prompt
from diagevo.method.settings import Count, Settings, Text

# Two braces, because one brace and the dollar sign both belong to LaTeX. `\frac{{x}}{2}` is not a slot.
_SLOT = re.compile(r"\{\{\s*([A-Za-z_]{2,})\s*\}\}")

QUESTION_OPEN, QUESTION_CLOSE = "<question>", "</question>"


def fill(template: str, **values: str) -> str:
    """Fill the slots in one pass, so that a model's text is never read as a template."""
    return _SLOT.sub(lambda slot: values[slot[1]], template)


def slots(*required: str, optional: tuple[str, ...] = ()) -> AfterValidator:
    """Check that a template has each required slot and no unknown one. Any template may use `subject`."""
    known = [*required, *optional, "subject"]

    def check(template: str) -> str:
        used = _SLOT.findall(template)
        if unknown := [name for name in used if name not in known]:
            raise ValueError(f"{_braced(unknown)} is not a slot of this template, which has {_braced(known)}")
        if missing := [name for name in required if name not in used]:
            raise ValueError(f"this template must contain {_braced(missing)}")
        return template

    return AfterValidator(check)


def _braced(names: Iterable[str]) -> str:
    return ", ".join("{{" + name + "}}" for name in names)


def conversation(system: str, examples: Iterable[tuple[str, str]], request: str) -> list[Message]:
    messages: list[Message] = [{"role": "system", "content": system}] if system else []
    for user, assistant in examples:
        messages += [{"role": "user", "content": user}, {"role": "assistant", "content": assistant}]
    return [*messages, {"role": "user", "content": request}]


class QuestionExample(Settings):
    """Shown as the reply to the free prompt, or to a targeted one when it names a skill and a cause."""

    question: Text
    skill: Text | None = None
    cause: Text | None = None
    mastered_cause: Text | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.skill is None) != (self.cause is None) or (self.mastered_cause and not self.cause):
            raise ValueError("a targeted example needs both skill and cause")
        return self


class ChallengerPrompts(Settings):
    system: Annotated[str, slots()] = (
        "You set problems in {{subject}} for a strong student. A good problem is new, takes several steps of "
        "reasoning, states everything that is needed to solve it, and has exactly one short final answer that can be "
        "checked: no proofs, no yes-or-no questions, no list of parts. Reply with one problem between <question> and "
        "</question>. Do not solve it, hint at the method or give its answer."
    )
    """The system message. An empty one is left out."""
    free: Annotated[Text, slots()] = "Write one new, challenging problem. Choose any topic in {{subject}}."
    """The template that asks for a free question."""
    single: Annotated[str, slots("skill", "cause")] = (
        "Skill: {{skill}}\n"
        "The student keeps failing to do this: {{cause}}\n\n"
        "Write one new, challenging problem that cannot be solved without doing it correctly. "
        "Do not name the weakness in the problem."
    )
    """The template for a question that targets one cause. It needs `{{skill}}` and `{{cause}}`."""
    stitched: Annotated[str, slots("skill", "cause", "mastered_cause")] = (
        "Skill: {{skill}}\n"
        "The student keeps failing to do this: {{cause}}\n"
        "The student has learned to do this: {{mastered_cause}}\n\n"
        "Write one new, challenging problem whose single solution needs both, one building on the other. "
        "Do not name either in the problem."
    )
    """The template for a stitched question. It needs `{{skill}}`, `{{cause}}` and `{{mastered_cause}}`."""
    examples: list[QuestionExample] = []
    """Format examples. Each has a `question`, and a targeted one also `skill`, `cause` and any `mastered_cause`."""
    examples_per_prompt: Count | None = None
    """Draw this many examples at random for each prompt. Null shows all."""
    prefill: str = ""
    """The text that every reply starts with, such as `<question>`."""

    def build(
        self,
        subject: str,
        rng: random.Random,
        skill: str | None = None,
        cause: str | None = None,
        mastered_cause: str | None = None,
        more_examples: Iterable[str] = (),
    ) -> Prompt:
        # Examples of the kind that is asked for, where the recipe has any: a small model imitates, it does not obey.
        examples = [example for example in self.examples if bool(example.cause) == bool(cause)] or self.examples
        if self.examples_per_prompt is not None:
            examples = rng.sample(examples, min(self.examples_per_prompt, len(examples)))
        examples = [*examples, *(QuestionExample.model_construct(question=text) for text in more_examples)]
        turns = [
            (self.request(subject, e.skill, e.cause, e.mastered_cause), QUESTION_OPEN + e.question + QUESTION_CLOSE)
            for e in examples
        ]
        request = self.request(subject, skill, cause, mastered_cause)
        return Prompt(conversation(fill(self.system, subject=subject), turns, request), self.prefill)

    def request(
        self, subject: str, skill: str | None = None, cause: str | None = None, mastered_cause: str | None = None
    ) -> str:
        template = self.stitched if mastered_cause else self.single if cause else self.free
        return fill(
            template, subject=subject, skill=skill or "", cause=cause or "", mastered_cause=mastered_cause or ""
        )


class SolutionExample(Settings):
    question: Text
    response: Text


class SolverPrompts(Settings):
    system: Annotated[str, slots()] = "Reason step by step, then put your final answer in \\boxed{}."
    """The system message. An empty one is left out."""
    user: Annotated[str, slots("question")] = "{{question}}"
    """The template that asks the question. It needs `{{question}}`."""
    examples: list[SolutionExample] = []
    """Format examples, each with a `question` and a `response`."""
    prefill: str = ""
    """The text that every response starts with."""

    def build(self, subject: str, question: str) -> Prompt:
        turns = [(fill(self.user, subject=subject, question=e.question), e.response) for e in self.examples]
        request = fill(self.user, subject=subject, question=question)
        return Prompt(conversation(fill(self.system, subject=subject), turns, request), self.prefill)
