"""The part of a recipe that a task goes by."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from diagevo.method.filtering import Filter
from diagevo.method.prompts import SolutionExample, SolverPrompts, slots
from diagevo.method.settings import Count, Positive, Settings, Text


class PassageExample(SolutionExample):
    passage: Text
    rewrite: Text | None = None
    quiz: list[SolutionExample] = []


class PassageSettings(Settings):
    shown_in_training: bool = False
    """Whether the solver also sees the passage when it trains. It always does when it votes."""
    answer_in_passage: bool = False
    """Keep a question only if its passage has every word of its label. It is true by default with a supervised step."""
    questions_per_reply: Count = 1
    """The most questions that are taken from one reply of the challenger. A list covers more of a passage's facts."""
    challenger_template: Annotated[str, slots("passage", "request")] = (
        "Passage:\n{{passage}}\n\n{{request}}\n\nBase it on the passage, which must settle its answer. Name everything "
        "that it asks about and never mention the passage, because the student may not see it."
    )
    """The template that puts `{{passage}}` with the challenger's `{{request}}`."""
    solver_template: Annotated[str, slots("passage", "question")] = "{{passage}}\n\n{{question}}"
    """The template that puts `{{passage}}` with the `{{question}}`."""
    examples: list[PassageExample] = []
    """Format examples, each with a `passage`, `question` and `response`, and any `rewrite` or `quiz` of such pairs."""


class ToolUse(Settings):
    in_training: bool = True
    """Whether the solver also has its tools when it trains and is scored. It always does when it votes."""
    max_calls: Count = 8
    """The most calls in a response. The next gets an error, and a turn with calls after that cuts the response off."""
    max_output_characters: Count = 2000
    """A longer result is cut, with a note."""
    timeout_seconds: Positive = 30.0
    """A call of your own tools that takes longer gets an error. `python` is limited by its steps."""
    concurrency: Count = 32
    """So many responses of each process run their calls at a time. Use 1 for tools that are not thread-safe."""


@dataclass(frozen=True)
class TaskSettings:
    subject: str = "competition mathematics"
    prompts: SolverPrompts = field(default_factory=SolverPrompts)
    answer_pattern: str | None = None
    passages: PassageSettings = field(default_factory=PassageSettings)
    filter: Filter = field(default_factory=Filter)
    tool_use: ToolUse = field(default_factory=ToolUse)
    tools: tuple[Callable[..., Any], ...] = ()  # the recipe's
    remake_toolbox: Callable[[], Any] | None = None
