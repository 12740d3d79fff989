"""Samples on all ranks outside training: every rank loads the model and takes a share of the prompts."""

from collections.abc import Callable, Sequence

import numpy as np

from diagevo.base.errors import DiagevoError
from diagevo.method.protocols import Completion, Prompt, Sampling, seeded
from diagevo.method.records import Usage
from diagevo.models.processes import distributed
from diagevo.models.sampler import ModelSampler

_loaded: dict[str, ModelSampler] = {}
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


def _sample_share(
    name: str, load: Callable[[], ModelSampler], prompts: list[Prompt], sampling: Sampling, n: int
) -> _Shard:
    if name not in _loaded:
        _loaded[name] = load()
    sampler = _loaded[name]
    sampler.usage = Usage()
    # Shares are contiguous, so that the responses to one question share their prompt's computation.
    rank, ranks = distributed.rank(), distributed.world_size()
    start, end = len(prompts) * rank // ranks, len(prompts) * (rank + 1) // ranks
    return sampler.sample(prompts[start:end], sampling, n), sampler.usage


def unload() -> None:
    _loaded.clear()
