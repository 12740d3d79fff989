"""Samples on all ranks outside training: every rank loads the model and takes a share of the prompts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count, groupby
from typing import Any

import numpy as np

from diagevo.base.errors import DiagevoError
from diagevo.method.protocols import Completion, Exchange, Prompt, Sampling, seeded
from diagevo.method.records import Usage
from diagevo.models.processes import distributed
from diagevo.models.sampler import ModelSampler

_loaded: dict[str, ModelSampler] = {}
_streams: dict[int, tuple[ExitStack, Exchange]] = {}
_numbers = count()
_Shard = tuple[list[list[Completion]], Usage]


class ShardedSampler:
    """Rank 0 sends `load` to every rank, which keeps the sampler that it makes under `name` until `unload`."""

    def __init__(self, name: str, load: Callable[[], ModelSampler], *, seed: int, usage: Usage) -> None:
        self._name, self._load, self._usage = name, load, usage
        self._rng = np.random.default_rng(seed)

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1) -> list[list[Completion]]:
        # The prompts are seeded here, so that a completion does not depend on the rank that writes it.
        prompts = seeded(prompts, self._rng)
        shards = distributed.everywhere(_sample_share, self._name, self._load, prompts, sampling, n) if prompts else []
        for _, usage in shards:
            self._usage.include(usage)
        groups = [group for completions, _ in shards for group in completions]
        if len(groups) != len(prompts):
            raise DiagevoError(f"The processes returned completions of {len(groups)} of {len(prompts)} prompts.")
        return groups

    @contextmanager
    def stream(self, sampling: Sampling) -> Iterator[Exchange]:
        loads, stream = [0] * distributed.world_size(), next(_numbers)

        def exchange(prompts: Mapping[Any, Prompt]) -> dict[Any, Completion]:
            shares: list[dict[Any, Prompt]] = [{} for _ in loads]
            pairs = zip(prompts, seeded(list(prompts.values()), self._rng), strict=True)
            for _, alike in groupby(pairs, lambda pair: pair[1].messages):  # so that they share their prompt
                rank, together = loads.index(min(loads)), dict(alike)
                shares[rank] |= together
                loads[rank] += len(together)
            arrived: dict[Any, Completion] = {}
            results = distributed.everywhere(_exchange_share, self._name, self._load, stream, sampling, shares)
            for rank, (completions, usage) in enumerate(results):
                self._usage.include(usage)
                loads[rank] -= len(completions)
                arrived |= completions
            return arrived

        yield exchange
        distributed.everywhere(_close_stream, stream)  # after a failure, `unload` does


def _sampler(name: str, load: Callable[[], ModelSampler]) -> ModelSampler:
    if name not in _loaded:
        _loaded[name] = load()
    _loaded[name].usage = Usage()
    return _loaded[name]


def _exchange_share(
    name: str, load: Callable[[], ModelSampler], stream: int, sampling: Sampling, shares: list[dict[Any, Prompt]]
) -> tuple[dict[Any, Completion], Usage]:
    sampler = _sampler(name, load)
    if stream not in _streams:
        _streams[stream] = (stack := ExitStack()), stack.enter_context(sampler.stream(sampling))
    return _streams[stream][1](shares[distributed.rank()]), sampler.usage


def _close_stream(stream: int) -> None:
    if stream in _streams:
        _streams.pop(stream)[0].close()


def _sample_share(
    name: str, load: Callable[[], ModelSampler], prompts: list[Prompt], sampling: Sampling, n: int
) -> _Shard:
    sampler = _sampler(name, load)
    # Shares are contiguous, so that the responses to one question share their prompt's computation.
    rank, ranks = distributed.rank(), distributed.world_size()
    start, end = len(prompts) * rank // ranks, len(prompts) * (rank + 1) // ranks
    return sampler.sample(prompts[start:end], sampling, n), sampler.usage


def unload() -> None:
    for stream in list(_streams):
        _close_stream(stream)
    _loaded.clear()
