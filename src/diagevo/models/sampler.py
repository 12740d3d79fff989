"""Samples from a model that diagevo loads. Prompts and replies are handled alike on every engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from diagevo.method.protocols import Completion, Exchange, Finish, Prompt, Sampling, seeded
from diagevo.method.records import Usage
from diagevo.models.prompt_format import PromptFormat


@dataclass
class Row:
    """A row is one completion. It has its own random stream, so the rest of its batch does not change its draws."""

    prompt: tuple[int, ...]
    max_tokens: int
    rng: np.random.Generator
    schema: dict[str, Any] | None = None
    tokens: list[int] = field(default_factory=list)
    finish: Finish | None = None
    log_probs: list[float] | None = None  # a list asks vLLM for those of the tokens, before temperature and top-p
    inserted: set[int] = field(default_factory=set)  # the places in `tokens` of other turns, such as a tool's result


class Engine(Protocol):
    context: int | None  # in tokens

    @property
    def slots(self) -> int | None:
        """The number of rows that it works on at a time, or None if it cannot stream."""

    def stream(self, sampling: Sampling) -> AbstractContextManager[Callable[[Sequence[Row]], list[Row]]]:
        """Yield a function that sends rows, waits a moment, and returns the rows that have been filled in."""

    def complete(self, rows: Sequence[Row], sampling: Sampling, label: str) -> None:
        """Fill in each row's `tokens` and `finish`."""

    def prepare(self) -> None:
        """Get ready to sample. When all ranks sample at once, they all call this first, as they may share a server."""


class ModelSampler:
    def __init__(self, engine: Engine, prompt_format: PromptFormat, *, seed: int, usage: Usage, label: str) -> None:
        self.engine, self.format, self.usage = engine, prompt_format, usage
        self.restart(seed, label)

    def restart(self, seed: int, label: str) -> None:
        self._rng, self._label = np.random.default_rng(seed), label

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1) -> list[list[Completion]]:
        completions = [completion for completion, _ in self.roll_out(prompts, sampling, n)]
        return [completions[start : start + n] for start in range(0, len(completions), n)]

    def roll_out(
        self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1, log_probs: bool = False
    ) -> list[tuple[Completion, Row]]:
        """Sample `n` completions of each prompt, and return each with the row that holds its tokens."""
        pairs = self._rows(seeded(prompts, self._rng), sampling, n, log_probs)
        if waiting := [row for _, row in pairs if not row.finish]:
            self.engine.complete(waiting, sampling, self._label)
        return [(self._completion(prompt, row, sampling), row) for prompt, row in pairs]

    @property
    def slots(self) -> int | None:
        return self.engine.slots

    @contextmanager
    def stream(self, sampling: Sampling) -> Iterator[Exchange]:
        under_way: dict[int, tuple[Any, Prompt]] = {}

        def exchange(prompts: Mapping[Any, Prompt]) -> dict[Any, Completion]:
            pairs = self._rows(seeded(list(prompts.values()), self._rng), sampling, 1, log_probs=False)
            under_way.update({id(row): (key, prompt) for key, (prompt, row) in zip(prompts, pairs, strict=True)})
            too_long = [row for _, row in pairs if row.finish]
            done = [(*under_way.pop(id(row)), row) for row in (*too_long, *send([r for _, r in pairs if not r.finish]))]
            return {key: self._completion(prompt, row, sampling) for key, prompt, row in done}

        with self.engine.stream(sampling) as send:
            yield exchange

    def _rows(self, prompts: Sequence[Prompt], sampling: Sampling, n: int, log_probs: bool) -> list[tuple[Prompt, Row]]:
        encoded: dict[str, tuple[int, ...]] = {}
        pairs = []
        for prompt in prompts:
            key = repr((prompt.messages, prompt.prefill))
            tokens = encoded[key] = encoded.get(key) or self.format.encode(prompt)
            pairs += [(prompt, self._row(prompt, tokens, sampling, copy, log_probs)) for copy in range(n)]
        return pairs

    def _completion(self, prompt: Prompt, row: Row, sampling: Sampling) -> Completion:
        assert row.finish
        self.usage.add(len(row.prompt), len(row.tokens), row.finish)
        return Completion(self.format.reply(prompt, row.tokens, sampling.stop) if row.tokens else "", row.finish)

    def _row(self, prompt: Prompt, tokens: tuple[int, ...], sampling: Sampling, copy: int, log_probs: bool) -> Row:
        context = self.engine.context
        room = sampling.max_tokens if context is None else min(sampling.max_tokens, context - len(tokens))
        rng = np.random.default_rng([prompt.seed or 0, copy])
        finish: Finish | None = None if room > 0 else "prompt_too_long"
        return Row(tokens, room, rng, prompt.schema, finish=finish, log_probs=[] if log_probs else None)
