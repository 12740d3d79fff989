"""A `Sampler` that stores its completions a chunk at a time, and replays them when its stage runs again.

A stage is a function of its seeds and of its models' replies. So with the replies replayed it reaches, in seconds, the
very state in which it was killed, and nothing else of that state needs to be stored or can be counted twice.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from pydantic import BaseModel

from diagevo.base.console import progress, warn
from diagevo.base.errors import InputError
from diagevo.base.files import NewerFormatError, read_json, write_json
from diagevo.method.ballot_box import BACKLOG
from diagevo.method.protocols import Completion, Exchange, Prompt, Sampler, Sampling, StreamingSampler, seeded
from diagevo.method.records import Usage
from diagevo.store.unfinished import Unfinished, digest


class _Chunk(BaseModel):
    completions: dict[str, list[Completion]]  # by all that decides them, so nothing stale is ever found
    usage: Usage
    seconds: float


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
    slots: int | None = None  # with these, `sampler` is a `StreamingSampler`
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
            return [[completion] for completion in self._streamed(prompts, sampling, self.slots)]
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
            self._store(new, self.usage.since(before), started)
            found |= new
        return [found[key] for key in keys]

    def _streamed(self, prompts: Sequence[Prompt], sampling: Sampling, slots: int) -> list[Completion]:
        done: dict[int, Completion] = {}
        sent = 0
        with progress(self.label, len(prompts), "completion") as bar, self.stream(sampling) as exchange:
            while len(done) < len(prompts):
                places = range(sent, min(len(done) + math.ceil(BACKLOG * slots), len(prompts)))
                done |= (arrived := exchange({place: prompts[place] for place in places}))
                sent += len(places)
                bar.update(len(arrived))
        return [done[place] for place in range(len(prompts))]

    @contextmanager
    def stream(self, sampling: Sampling) -> Iterator[Exchange]:
        """The prompts have their own seeds. Completions are stored as they come, whatever their order."""
        unsaved: dict[str, list[Completion]] = {}
        usage, started = Usage(), time.monotonic()

        def save() -> None:
            nonlocal unsaved, usage, started
            self._store(unsaved, usage, started)
            unsaved, usage, started = {}, Usage(), time.monotonic()

        def exchange(prompts: Mapping[Any, Prompt]) -> dict[Any, Completion]:
            keys = {name: _key(prompt, sampling, 1) for name, prompt in prompts.items()}
            arrived = {name: self._replay(key)[0] for name, key in keys.items() if key in self._stored}
            if not arrived or len(arrived) < len(prompts):
                before = replace(self.usage)
                new = send({(name, key): prompts[name] for name, key in keys.items() if name not in arrived})
                usage.include(self.usage.since(before))
                for (name, key), completion in new.items():
                    arrived[name], unsaved[key] = completion, [completion]
            if len(unsaved) >= self.chunk_size:
                save()
            self.on_progress(len(arrived))
            return arrived

        with cast(StreamingSampler, self.sampler).stream(sampling) as send:
            try:
                yield exchange
            finally:
                if unsaved:
                    save()

    def _store(self, new: dict[str, list[Completion]], usage: Usage, started: float) -> None:
        # A call that failed is made again by the next attempt.
        answered = {key: group for key, group in new.items() if all(each.finish != "failed" for each in group)}
        chunk = _Chunk(completions=answered, usage=replace(usage, failed_calls=0), seconds=time.monotonic() - started)
        content = chunk.model_dump()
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
