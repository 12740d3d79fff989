"""What the method is given: a `Sampler` writes text, an `Embedder` compares it, and a `Task` knows the subject."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypedDict

from diagevo.method.problem import Problem

if TYPE_CHECKING:
    from numpy.random import Generator

    from diagevo.method.voting import Tally


class Message(TypedDict):
    role: str
    content: str


class ToolResult(NamedTuple):
    text: str
    failed: bool


class Tools(Protocol):
    """The functions that a response may call. A call is text, as a transcript has it."""

    max_calls: int

    @property
    def schemas(self) -> list[dict[str, Any]]: ...

    def arguments_of(self, call: str) -> tuple[str, dict[str, Any]]: ...

    def start(self, calls: Sequence[str]) -> Future[list[ToolResult]]: ...


@dataclass(frozen=True)
class Prompt:
    messages: Sequence[Message]
    prefill: str = ""  # the reply is made to start with this
    schema: dict[str, Any] | None = None  # the reply is constrained to JSON of this schema
    seed: int | None = None  # of its completions; None takes the sampler's next
    tools: Tools | None = None

    @property
    def tool_schemas(self) -> list[dict[str, Any]]:
        return self.tools.schemas if self.tools else []


def seed_from(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float  # 0 is greedy
    top_p: float
    stop: tuple[str, ...] = ()  # a reply ends with the first of these that it writes


Finish = Literal["stop", "length", "prompt_too_long", "failed"]


@dataclass(frozen=True)
class Completion:
    text: str  # with the prefill
    finish: Finish = "stop"


class Sampler(Protocol):
    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1) -> list[list[Completion]]:
        """Return `n` completions of each prompt, in order."""


# Sends prompts, and returns the completions that have come back since the last call, under their prompts' keys.
Exchange = Callable[[Mapping[Any, Prompt]], dict[Any, Completion]]


class StreamingSampler(Sampler, Protocol):
    """A sampler whose engine takes new prompts while others are under way."""

    @property
    def slots(self) -> int:
        """The number of prompts that the engine works on at a time."""

    @property
    def is_repeatable(self) -> bool:
        """Whether the engine runs in this process, where the same requests at the same steps give the same text."""

    def stream(self, sampling: Sampling) -> AbstractContextManager[Exchange]:
        """Open a stream."""


class Embedder(Protocol):
    def cosines(self, queries: Sequence[str], texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """Return, for each query, its cosine with each text."""


class Task(Protocol):
    """The part of `diagevo.Task` that the method uses."""

    @property
    def labels_are_true(self) -> bool: ...

    @property
    def labels_by_majority(self) -> bool: ...

    def checks(self, problem: Problem) -> bool: ...

    def is_right(self, problem: Problem, response: str) -> bool: ...

    def extract_answer(self, response: str) -> str | None: ...

    def answers_equal(self, a: str, b: str) -> bool: ...

    def choose_label(self, problem: Problem, tally: "Tally") -> str | None: ...

    def as_trained(self, problem: Problem) -> Problem: ...

    def votes_with_help(self, problem: Problem) -> bool: ...

    def question_text(self, problem: Problem) -> str: ...


def sample_by_passage(
    sampler: Sampler, prompts: Sequence[Prompt], passages: Sequence[str | None], sampling: Sampling
) -> list[Completion]:
    """Return a completion of each prompt. Those with the same passage are sent together, so that it is read once."""
    order = sorted(range(len(prompts)), key=lambda place: passages[place] or "")
    replies = dict(zip(order, sampler.sample([prompts[place] for place in order], sampling), strict=True))
    return [replies[place][0] for place in range(len(prompts))]


def seeded(prompts: Sequence[Prompt], rng: "Generator") -> list[Prompt]:
    """Give a seed from `rng` to each prompt that has none."""
    seeds = rng.integers(1 << 63, size=len(prompts)).tolist()
    return [replace(p, seed=seed) if p.seed is None else p for p, seed in zip(prompts, seeds, strict=True)]
