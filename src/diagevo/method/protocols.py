"""How the method meets models: a `Sampler` writes text and an `Embedder` compares it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict


class Message(TypedDict):
    role: str
    content: str


@dataclass(frozen=True)
class Prompt:
    messages: Sequence[Message]
    prefill: str = ""  # the reply is made to start with this
    schema: dict[str, Any] | None = None  # the reply is constrained to JSON of this schema


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float  # 0 is greedy
    top_p: float
    stop: tuple[str, ...] = ()  # a reply ends with the first of these that it writes


Finish = Literal["stop", "length", "prompt_too_long"]


@dataclass(frozen=True)
class Completion:
    text: str  # with the prefill
    finish: Finish = "stop"


class Sampler(Protocol):
    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1) -> list[list[Completion]]:
        """Return `n` completions of each prompt, in order."""


class Embedder(Protocol):
    def search(self, query: str, texts: Sequence[str]) -> list[tuple[int, float]]:
        """Return (position in `texts`, cosine with `query`) for every text, most similar first."""
