"""Provides key-value caches in which a prefix is computed once, and rows grow and leave in place."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

_Pair = tuple[torch.Tensor, torch.Tensor]  # keys and values, each [rows, heads, tokens, head size]
LayerStates = list[_Pair]  # one row's, by layer
_Tokens = tuple[int, ...]
_Read = tuple[_Tokens, LayerStates, torch.Tensor]  # a prompt, its states, and the logits after it

GROWTH_TOKENS = 64
_REMEMBERED_TOKENS, _WORTH_SHARING_TOKENS = 4096, 24
_SHORT_TAIL_TOKENS, _TAILS_PER_PASS = 96, 8  # a pass on one short tail spends most of its time fetching weights


def cache_layer_types(model: Any) -> set[type]:
    return {type(layer) for layer in DynamicCache(config=model.config).layers}


def keeps_plain_states(model: Any) -> bool:
    """Return whether every layer caches one key and value per token. Recurrent and convolution layers do not."""
    return cache_layer_types(model) <= {DynamicLayer, DynamicSlidingWindowLayer}


def attends_by_mask_alone(model: Any) -> bool:
    """Return False for sliding windows, recurrent layers and position biases, which depend on the tokens' layout."""
    return (
        model.config._attn_implementation == "sdpa"  # transformers has a public setter for this, but no getter
        and model.is_backend_compatible()
        and cache_layer_types(model) <= {DynamicLayer}
    )


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class PrefixCache:
    """This cache skips the start that a prompt shares with a recent one. It is valid while the weights stay fixed."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._recent: dict[_Tokens, LayerStates] = {}

    def read(self, prompts: Sequence[_Tokens], common: int) -> tuple[LayerStates, list[LayerStates], torch.Tensor]:
        """Return the states of the first `common` tokens, those of the rest of each prompt, and the logits after it."""
        start, rests, logits = LayerStates(), {}, {}
        for prompt, states, after in self._passes(prompts):
            start = start or _copy(states, slice(common))
            rests[prompt], logits[prompt] = _copy(states, slice(common, None)), after
        return start, [rests[each] for each in prompts], torch.stack([logits[each] for each in prompts])

    def _passes(self, prompts: Sequence[_Tokens]) -> Iterator[_Read]:
        waiting, starts = defaultdict(list), {}
        # In this order, each prompt follows the one that it shares most with.
        for prompt, following in pairwise([*sorted(set(prompts)), ()]):
            known = max(self._recent, key=lambda each: shared_length(each, prompt), default=())
            shared = shared_length(known, prompt)
            helps_the_next = shared_length(prompt, following) - shared >= _WORTH_SHARING_TOKENS
            if known and len(prompt) - shared <= _SHORT_TAIL_TOKENS and not helps_the_next:
                waiting[known].append(prompt)
                starts[known] = self._recent[known]
                continue
            [(_, self._recent[prompt], logits)] = self._continue(known, self._recent.get(known, []), [prompt])
            yield prompt, self._recent[prompt], logits
            while len(self._recent) > 1 and sum(map(len, self._recent)) > _REMEMBERED_TOKENS:
                del self._recent[next(iter(self._recent))]
        for known, group in waiting.items():
            group.sort(key=len)
            for start in range(0, len(group), _TAILS_PER_PASS):
                yield from self._continue(known, starts[known], group[start : start + _TAILS_PER_PASS])

    def _continue(self, known: _Tokens, states: LayerStates, prompts: Sequence[_Tokens]) -> Iterator[_Read]:
        """Read in one pass what `prompts` add to `known`. They are padded on the right, where no token looks."""
        reused = min(min(shared_length(known, each), len(each) - 1) for each in prompts)  # the last token must run
        cache, device, width = DynamicCache(), self._model.device, max(map(len, prompts))
        start = [(keys[:, :, :reused], values[:, :, :reused]) for keys, values in states if reused]
        cache.layers = list(map(_TailLayer, start))
        tokens = torch.tensor([each[reused:] + (0,) * (width - len(each)) for each in prompts], device=device)
        ends = torch.tensor([len(each) - reused - 1 for each in prompts], device=device)
        logits = self._model(input_ids=tokens, past_key_values=cache, use_cache=True, logits_to_keep=ends).logits
        for row, each in enumerate(prompts):
            own = row, None, slice(None), slice(len(each) - reused)
            tail = [(layer.keys[own], layer.values[own]) for layer in cache.layers]
            yield each, list(map(_joined, start, tail)) if start else tail, logits[row, row].clone()


class _TailLayer(DynamicLayer):
    """This layer's rows have the same start. It keeps only what follows, where the stock one has a start for each."""

    def __init__(self, start: _Pair) -> None:
        super().__init__()
        self._start = start

    def get_seq_length(self) -> int:
        return self._start[0].shape[2] + super().get_seq_length()

    def update(self, *args: Any, **kwargs: Any) -> _Pair:
        return _joined(self._start, super().update(*args, **kwargs))


def _joined(start: _Pair, tails: _Pair) -> _Pair:
    keys, values = (torch.cat([a.expand(len(b), -1, -1, -1), b], 2) for a, b in zip(start, tails, strict=True))
    return keys, values


def _copy(states: LayerStates, tokens: slice) -> LayerStates:
    return [(keys[:, :, tokens].clone(), values[:, :, tokens].clone()) for keys, values in states]


class _InPlaceLayer(DynamicLayer):
    """This layer appends to a buffer. The stock one copies its content for each token, which halves a CPU's speed."""

    def __init__(self, rows: Sequence[_Pair]) -> None:
        super().__init__()
        self.lazy_initialization(*rows[0])
        length = max(keys.shape[2] for keys, _ in rows)
        self._buffers = [
            like.new_zeros(len(rows), like.shape[1], length + GROWTH_TOKENS, like.shape[3]) for like in rows[0]
        ]
        for row, pair in enumerate(rows):
            for buffer, states in zip(self._buffers, pair, strict=True):
                buffer[row, :, length - states.shape[2] : length] = states[0]
        self._expose(len(rows), length)

    def _expose(self, rows: int, length: int) -> None:
        self.keys, self.values = (buffer[:rows, :, :length] for buffer in self._buffers)

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any) -> _Pair:
        rows, _, start, _ = self.keys.shape
        end = start + key_states.shape[2]
        if end > self._buffers[0].shape[2]:
            room = (0, 0, 0, end - start + GROWTH_TOKENS)
            self._buffers = [torch.nn.functional.pad(states, room) for states in (self.keys, self.values)]
        for buffer, states in zip(self._buffers, (key_states, value_states), strict=True):
            buffer[:rows, :, start:end] = states
        self._expose(rows, end)
        return self.keys, self.values

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self._buffers = [reordered(buffer, beam_idx) for buffer in self._buffers]
        self._expose(len(beam_idx), self.keys.shape[2])


def reordered(states: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    """Return the rows `order`. Unless they are more than before, only those that change place are copied."""
    if len(order) > len(states):
        return states[order]
    moved = torch.nonzero(order != torch.arange(len(order), device=order.device)).flatten()
    states[moved] = states[order[moved]]
    return states[: len(order)]


def stack_rows(rows: Sequence[LayerStates]) -> DynamicCache:
    """Return one cache that holds each row's states, padded on the left."""
    cache = DynamicCache()
    cache.layers = [_InPlaceLayer(layer_rows) for layer_rows in zip(*rows, strict=True)]
    return cache
