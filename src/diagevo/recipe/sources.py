"""The recipe's `questions` and `documents` sections, and what `labels.rule: execute` brings with it."""

import random
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field

from diagevo.method.prompts import (
    QUESTION_CLOSE,
    QUESTION_OPEN,
    ChallengerPrompts,
    SolutionExample,
    SolverPrompts,
    conversation,
    fill,
    slots,
)
from diagevo.method.protocols import Prompt
from diagevo.method.settings import Count, Settings, Several, Share, Text
from diagevo.recipe.evaluation import FirstOption


class Source(Settings):
    data: Text | None = None
    split: Text | None = None
    """The split of a data set, or the sheet of a workbook. Null takes the only one, or `train`."""
    subset: Text | None = None
    """The subset of a data set on the Hub."""
    publish_text: bool = False
    """Whether releases may hold this text, and the questions and causes that were written from it."""


class Questions(Source):
    data: Text | None = None
    """A data file, a text file with a question a line, or a data set on the Hub. A run needs it."""
    share: Share = 0.5
    """Their share of each pool. At 1, the challenger is neither trained nor asked."""
    examples_per_prompt: Annotated[int, Field(ge=0)] = 2
    """How many of them each of the challenger's prompts shows, as examples of the subject and style."""
    question_columns: Several = []
    """The columns that hold the question. Several are joined."""
    answer_column: Text | None = None
    """The column of answers, which only measure the labels. Null finds it by its usual names."""
    first_option: FirstOption | None = None
    """Whether a number as the answer to a choice counts from 0 or 1, or is an option's `text`."""
    max_characters: Count = 4000
    """A longer question is left out, with a warning."""


class PassageExample(SolutionExample):
    passage: Text


class Documents(Source):
    data: Text | None = None
    """A text, Markdown or PDF file, a folder of them, a data file or a data set on the Hub. A run needs it."""
    column: Text | None = None
    """The column of a table that holds the text. Null finds it by its usual names."""
    passage_characters: Annotated[int, Field(ge=20, le=100_000)] = 1500
    """The longest that a passage may be."""
    shown_in_training: bool = False
    """Whether the solver also sees the passage when it trains. It always does when it votes."""
    passages_per_cause: Count = 20
    """A targeted question takes one of this many passages that suit its cause best, or of the best tenth if fewer."""
    challenger_template: Annotated[str, slots("passage", "request")] = (
        "Passage:\n{{passage}}\n\n{{request}}\n\nBase it on the passage, which must settle its answer. Name everything "
        "that it asks about and never mention the passage, because the student may not see it."
    )
    """The template that puts `{{passage}}` with the challenger's `{{request}}`."""
    solver_template: Annotated[str, slots("passage", "question")] = "{{passage}}\n\n{{question}}"
    """The template that puts `{{passage}}` with the `{{question}}`."""
    examples: list[PassageExample] = []
    """Format examples for prompts with a passage, each with a `passage`, a `question` and a `response`."""

    def with_passage(self, subject: str, question: str, passage: str) -> str:
        return fill(self.solver_template, subject=subject, question=question, passage=passage)

    def solver_prompt(self, prompts: SolverPrompts, subject: str, question: str, passage: str) -> Prompt:
        examples = [
            SolutionExample(question=self.with_passage(subject, each.question, each.passage), response=each.response)
            for each in self.examples
        ]
        prompts = prompts.model_copy(update={"examples": examples or prompts.examples})
        return prompts.build(subject, self.with_passage(subject, question, passage))

    def challenger_prompt(
        self,
        prompts: ChallengerPrompts,
        subject: str,
        rng: random.Random,
        texts: Iterable[str],
        passage: str,
        more_examples: Iterable[str] = (),
    ) -> Prompt:
        """Add the passage to the prompt that the challenger gets without one. `texts` describe the target."""

        def asking(request: str, passage: str) -> str:
            return fill(self.challenger_template, subject=subject, request=request, passage=passage)

        *before, request = prompts.build(subject, rng, *texts, more_examples=more_examples).messages  # type: ignore[misc]
        shown = self.examples
        if prompts.examples_per_prompt is not None:
            shown = rng.sample(shown, min(prompts.examples_per_prompt, len(shown)))
        turns = [
            (asking(prompts.request(subject), e.passage), QUESTION_OPEN + e.question + QUESTION_CLOSE) for e in shown
        ]
        return Prompt([*before, *conversation("", turns, asking(request["content"], passage))], prompts.prefill)


_FOR_PROGRAMS = {
    "subject": "predicting what Python code returns",
    "challenger": {
        "prompts": {
            "system": "You set problems in {{subject}} for a strong student. A problem is one short Python function "
            "and, on the last line, one call of it. The function returns a short value that takes careful tracing "
            "to predict. It imports nothing, and uses no classes, `yield`, randomness or input. Reply with the code "
            "alone between <question> and </question>. Do not give the result or add comments.",
            "free": "Write one new, challenging problem. Choose any feature of the language.",
        }
    },
    "solver": {
        "prompts": {"system": "Trace the code step by step, then put the value, as a Python literal, in \\boxed{}."}
    },
}


def for_programs(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with the defaults of `labels.rule: execute`: prompts about code, and Python's equality."""
    settings = _with_defaults(settings, _FOR_PROGRAMS | {"answers": {"equality": "python"}})
    if isinstance(answers := settings["answers"], Mapping) and answers["equality"] == "math":  # a stored recipe's
        settings["answers"] = {**answers, "equality": "python"}
    return settings


def _with_defaults(settings: Any, defaults: Any) -> Any:
    if not (isinstance(settings, Mapping) and isinstance(defaults, Mapping)):
        return settings
    return {**defaults, **{key: _with_defaults(value, defaults.get(key)) for key, value in settings.items()}}
