"""What the stages hand to each other."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from typing import Literal

from diagevo.method.protocols import Finish

Mode = Literal["free", "single", "stitched", "given"]
MODES: tuple[Mode, ...] = ("free", "single", "stitched")  # of the challenger's questions
ALL_MODES: tuple[Mode, ...] = (*MODES, "given")
AgreeingSource = Literal["optimization", "construction", "given", "label"]  # "given" is in a user's samples


def exact(setting: float) -> Fraction:
    """Return the decimal that the user wrote: 1.6 is 8/5, not the nearest binary float."""
    return Fraction(str(setting))


@dataclass(frozen=True)
class Target:
    """The causes that a question targets: none, an Active one, or that and then a Mastered one."""

    cause_ids: tuple[str, ...] = ()
    document_id: str | None = None  # of the passage that it is written from
    is_given: bool = False  # it is one of the user's questions, or the task drew it

    @property
    def mode(self) -> Mode:
        return "given" if self.is_given else MODES[len(self.cause_ids)]


@dataclass(frozen=True)
class Failure:
    """An optimization response that missed the pseudo-label, beside a response that met it."""

    question_id: str
    question: str
    pseudo_label: str
    cause_ids: tuple[str, ...]
    failed_response: str
    agreeing_response: str
    agreeing_source: AgreeingSource
    causes: Mapping[str, str] = field(default_factory=dict)  # the description of each of `cause_ids`


@dataclass
class Usage:
    """What a stage sampled. A prompt is counted once for each completion of it."""

    completions: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    truncated: int = 0
    prompts_too_long: int = 0
    failed_calls: int = 0  # of a served model
    tool_calls: int = 0
    tool_errors: int = 0  # how many of those failed

    def add(self, prompt_tokens: int, completion_tokens: int, finish: Finish) -> None:
        if finish == "prompt_too_long":
            self.prompts_too_long += 1
            return
        self.completions += 1
        self.prompt_tokens += prompt_tokens
        self.completion_tokens += completion_tokens
        self.truncated += finish == "length"

    def since(self, before: "Usage") -> "Usage":
        return Usage(**{name: count - getattr(before, name) for name, count in asdict(self).items()})

    def include(self, other: "Usage") -> None:
        for name, count in asdict(other).items():
            setattr(self, name, getattr(self, name) + count)
