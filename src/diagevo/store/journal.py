"""A `Sampler` that stores its completions a chunk at a time, and replays them when its stage runs again.

A stage is a function of its seeds and of its models' replies. So with the replies replayed it reaches, in seconds, the
very state in which it was killed, and nothing else of that state needs to be stored or can be counted twice.
"""

import heapq
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, cast

import numpy as np
from pydantic import BaseModel, Field

from diagevo.base.console import progress, warn
from diagevo.base.errors import InputError
from diagevo.base.files import NewerFormatError, read_json, write_json
from diagevo.method.protocols import Completion, Exchange, Prompt, Sampler, Sampling, StreamingSampler, seeded
from diagevo.method.records import Usage
from diagevo.method.streaming import in_turn
from diagevo.store.unfinished import Unfinished, digest


class _Chunk(BaseModel):
    completions: dict[str, list[Completion]] = {}  # by all that decides them, so nothing stale is ever found
    arrivals: dict[str, int] = {}  # their order in a stream. Those that came together have the same number.
    usage: Usage = Field(default_factory=Usage)
    seconds: float = 0


@dataclass
class JournaledSampler:
    """`sampler` counts into `usage`. `model` is whatever tells its model from another."""

    sampler: Sampler
    usage: Usage
    unfinished: Unfinished
    model: object
    seed: int
    chunk_size: int
    label: str
    slots: int = 0  # with these, `sampler` is a `StreamingSampler`
    is_repeatable: bool = False
    on_progress: Callable[[int], object] = bool  # is told how many more completions are there

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.seed)
        self._name = digest(self.model, self.unfinished.inputs)
        self._counted: set[int] = set()

    @cached_property
    def _stored(self) -> dict[str, _Chunk]:
        chunks = filter(None, map(_read_chunk, sorted(self.unfinished.folder.glob(f"{self._name}-*.json"))))
        return {key: chunk for chunk in chunks for key in chunk.completions}

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1) -> list[list[Completion]]:
        prompts, size = seeded(prompts, self._rng), max(1, self.chunk_size // n)
        if self.slots and n == 1:
            return [[completion] for completion in self._streamed(prompts, sampling)]
        groups: list[list[Completion]] = []
        with progress(self.label, len(prompts) * n * (len(prompts) > size), "completion") as bar:
            for start in range(0, len(prompts), size):
                groups += self._chunk(chunk := prompts[start : start + size], sampling, n)
                bar.update(len(chunk) * n)
                self.on_progress(len(chunk) * n)
        return groups

    def _chunk(self, prompts: Sequence[Prompt], sampling: Sampling, n: int) -> list[list[Completion]]:
        keys = [_key(prompt, sampling, n) for prompt in prompts]
        found = {key: self._replay(key) for key in keys if key in self._stored}
        if missing := {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in found}:
            before, started = replace(self.usage), time.monotonic()
            new = dict(zip(missing, self.sampler.sample(list(missing.values()), sampling, n), strict=True))
            self._store(_Chunk(completions=new, usage=self.usage.since(before)), started)
            found |= new
        return [found[key] for key in keys]

    def _streamed(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[Completion]:
        with self.stream(sampling) as exchange:
            numbers = range(len(prompts))
            done = dict(
                in_turn(numbers, self.slots, lambda new: exchange({n: prompts[n] for n in new}).items(), self.label)
            )
        return [done[number] for number in numbers]

    @contextmanager
    def stream(self, sampling: Sampling) -> Iterator[Exchange]:
        """The prompts have their own seeds. Stored completions come back as they first did, before any new one.

        A repeatable engine finishes each chunk before it begins the next. So after a kill it is sent the same rows at
        the same steps as it would have been, and even rounds alike.
        """
        stored: list[tuple[int, int, int, str, Any]] = []  # a heap, by chunk, arrival and request
        chunks, requests, waiting = dict[int, int](), count(), deque[tuple[tuple[Any, str], Prompt]]()
        chunk, started, sent, back, send = _Chunk(), time.monotonic(), 0, 0, None

        def save() -> None:
            nonlocal chunk, started, sent, back, send
            self._store(chunk, started)
            chunk, started, sent, back = _Chunk(), time.monotonic(), 0, 0
            if self.is_repeatable:
                stack.close()
                send = None

        def sample() -> dict[Any, Completion]:
            nonlocal sent, back, send
            room = min(len(waiting), self.chunk_size - sent) if self.is_repeatable else len(waiting)
            send = send or stack.enter_context(cast(StreamingSampler, self.sampler).stream(sampling))
            before, sent = replace(self.usage), sent + room
            new = send(dict(waiting.popleft() for _ in range(room)))
            chunk.usage.include(self.usage.since(before))
            for (_, key), completion in new.items():
                chunk.completions[key], chunk.arrivals[key] = [completion], back
            if (back := back + len(new)) >= self.chunk_size:
                save()
            return {name: completion for (name, _), completion in new.items()}

        def exchange(prompts: Mapping[Any, Prompt]) -> dict[Any, Completion]:
            for name, prompt in prompts.items():
                if found := self._stored.get(key := _key(prompt, sampling, 1)):
                    order = chunks.setdefault(id(found), len(chunks)), found.arrivals.get(key, 0)
                    heapq.heappush(stored, (*order, next(requests), key, name))
                else:
                    waiting.append(((name, key), prompt))
            arrived, together = ({}, stored[0][:2]) if stored else (sample(), None)
            while stored and stored[0][:2] == together:
                *_, key, name = heapq.heappop(stored)
                [arrived[name]] = self._replay(key)
            self.on_progress(len(arrived))
            return arrived

        with ExitStack() as stack:
            is_whole = False
            try:
                yield exchange
                is_whole = True
            finally:
                if chunk.completions and (is_whole or not self.is_repeatable):
                    save()

    def _store(self, chunk: _Chunk, started: float) -> None:
        # A call that failed is made again by the next attempt.
        answered = {key: group for key, group in chunk.completions.items() if all(c.finish != "failed" for c in group)}
        usage, seconds = replace(chunk.usage, failed_calls=0), time.monotonic() - started
        content = chunk.model_copy(update={"completions": answered, "usage": usage, "seconds": seconds}).model_dump()
        write_json(self.unfinished.folder / f"{self._name}-{digest(content)}.json", content)

    def _replay(self, key: str) -> list[Completion]:
        chunk = self._stored[key]
        if id(chunk) not in self._counted:
            self._counted.add(id(chunk))
            self.usage.include(chunk.usage)
            self.unfinished.seconds += chunk.seconds
            self.unfinished.completions += chunk.usage.completions
        return chunk.completions[key]


def _key(prompt: Prompt, sampling: Sampling, n: int) -> str:
    return digest(
        prompt.messages, prompt.prefill, prompt.schema, prompt.seed, astuple(sampling), n, *prompt.tool_schemas
    )


def _read_chunk(path: Path) -> _Chunk | None:
    try:
        if path.stem.endswith(digest(content := read_json(path))):
            return _Chunk.model_validate(content)
    except NewerFormatError:
        raise
    except InputError:
        pass
    warn(f"{path} is damaged. Its completions are sampled again.")
    path.unlink()
    return None
