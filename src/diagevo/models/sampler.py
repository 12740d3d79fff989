"""Samples from a model that diagevo loads. Prompts and replies are handled alike on every engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from diagevo.method.protocols import Completion, Exchange, Finish, Prompt, Sampling, seeded
from diagevo.method.records import Usage
from diagevo.method.streaming import in_turn
from diagevo.models.processes.watchdog import note_progress
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.responses import Response, Row

_ROWS_PER_CALL = 4


class Engine(Protocol):
    context: int | None  # in tokens
    is_repeatable: bool  # whether the same rows, sent at the same steps, give the same tokens

    @property
    def slots(self) -> int:
        """The number of rows that it works on at a time."""

    def stream(self, sampling: Sampling) -> AbstractContextManager[Callable[[Sequence[Row]], list[Row]]]:
        """Yield a function that sends rows, works a moment, and returns those that have their `tokens` and `finish`."""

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
        sampling = self._with_stops(prompts, sampling)
        responses = self._responses(prompts, sampling, n, log_probs)
        ordered = sorted(responses, key=lambda each: each.row.prompt)  # so that neighbours share the most
        with self._streaming() as advance:
            in_turn(ordered, self.slots, lambda new: advance(new, sampling), self._label)
        return [(each.completion(self.usage), each.row) for each in responses]

    @property
    def slots(self) -> int:
        return self.engine.slots

    @property
    def is_repeatable(self) -> bool:
        return self.engine.is_repeatable

    @contextmanager
    def stream(self, sampling: Sampling) -> Iterator[Exchange]:
        keys: dict[Response, Any] = {}

        def exchange(prompts: Mapping[Any, Prompt]) -> dict[Any, Completion]:
            asked = self._with_stops(list(prompts.values()), sampling)
            responses = self._responses(list(prompts.values()), asked, 1, log_probs=False)
            keys.update(zip(responses, prompts, strict=True))
            return {keys.pop(each): each.completion(self.usage) for each in advance(responses, asked)}

        with self._streaming() as advance:
            yield exchange

    @contextmanager
    def _streaming(self) -> Iterator[Callable[[Sequence[Response], Sampling], list[Response]]]:
        """Yield a function that takes new responses, moves all on, and returns those that have finished.

        One that waits for a tool holds up no other. All are sampled as the first are.
        """
        sampled: dict[Row, Response] = {}  # by its turn
        calling: list[Response] = []
        send = None

        def advance(new: Sequence[Response], sampling: Sampling) -> list[Response]:
            nonlocal calling, send
            if self.is_repeatable:
                # Rows change each other's rounding, so the step at which one goes on must not depend on its tool's
                # speed. The earliest calls are waited for only when the engine would run short of rows without them.
                answered = calling[: max(0, len(calling) - (len(sampled) + len(new)) // _ROWS_PER_CALL)]
            else:
                answered = [each for each in calling if each.calls and each.calls.running.done()]
            calling = [each for each in calling if each not in answered]
            for each in answered:
                each.next_turn()
                note_progress()
            ready = {each.turn: each for each in (*answered, *new) if not each.row.finish}
            sampled.update(ready)
            send = send or (stack.enter_context(self.engine.stream(sampling)) if ready else None)
            ended = [sampled.pop(turn) for turn in send(list(ready))] if send else []
            for each in ended:
                each.end_turn()
            calling += [each for each in ended if not each.row.finish]
            return [each for each in dict.fromkeys([*answered, *new, *ended]) if each.row.finish]

        with ExitStack() as stack:
            yield advance

    def _with_stops(self, prompts: Sequence[Prompt], sampling: Sampling) -> Sampling:
        stops = self.format.tools.stops if any(each.tools for each in prompts) else ()
        return replace(sampling, stop=(*sampling.stop, *stops))

    def _responses(self, prompts: Sequence[Prompt], sampling: Sampling, n: int, log_probs: bool) -> list[Response]:
        encoded: dict[str, tuple[int, ...]] = {}
        responses = []
        for prompt in seeded(prompts, self._rng):
            key = repr((prompt.messages, prompt.prefill, bool(prompt.tools)))
            tokens = encoded[key] = encoded.get(key) or self.format.encode(prompt)
            rows = (self._row(prompt, tokens, sampling, copy, log_probs) for copy in range(n))
            responses += [Response(prompt, row, self.format, sampling) for row in rows]
        return responses

    def _row(self, prompt: Prompt, tokens: tuple[int, ...], sampling: Sampling, copy: int, log_probs: bool) -> Row:
        context = self.engine.context
        room = sampling.max_tokens if context is None else min(sampling.max_tokens, context - len(tokens))
        rng = np.random.default_rng([prompt.seed or 0, copy])
        finish: Finish | None = None if room > 0 else "prompt_too_long"
        return Row(tokens, room, rng, prompt.schema, finish=finish, log_probs=[] if log_probs else None)
