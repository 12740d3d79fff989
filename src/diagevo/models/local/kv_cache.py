"""Provides key-value caches in which a prefix is computed once, and rows grow and leave in place."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

LayerStates = list[tuple[torch.Tensor, torch.Tensor]]  # keys and values by layer, each [1, heads, tokens, head size]

GROWTH_TOKENS = 64
_REMEMBERED_TOKENS = 4096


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
        self._recent: list[tuple[Sequence[int], LayerStates]] = []

    def read(self, prompt: Sequence[int]) -> tuple[LayerStates, torch.Tensor]:
        """Return the prompt's states and the logits of the token after it."""
        cache, reused = DynamicCache(), 0
        if self._recent:
            known, states = max(self._recent, key=lambda entry: shared_length(entry[0], prompt))
            reused = min(shared_length(known, prompt), len(prompt) - 1)  # the last token must run, for its logits
            for index, (keys, values) in enumerate(states if reused else []):
                cache.update(keys[:, :, :reused], values[:, :, :reused], index)
        tokens = torch.tensor([prompt[reused:]], device=self._model.device)
        logits = self._model(input_ids=tokens, past_key_values=cache, use_cache=True, logits_to_keep=1).logits[0, -1]
        states = [(layer.keys, layer.values) for layer in cache.layers]
        self._recent.append((prompt, states))
        while len(self._recent) > 1 and sum(len(known) for known, _ in self._recent) > _REMEMBERED_TOKENS:
            del self._recent[0]
        return states, logits


class _InPlaceLayer(DynamicLayer):
    """This layer appends to a buffer. The stock one copies its content for each token, which halves a CPU's speed."""

    def __init__(self, rows: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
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

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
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
        """Keep the rows `beam_idx`, copying only those that change place."""
        moved = torch.nonzero(beam_idx != torch.arange(len(beam_idx), device=beam_idx.device)).flatten()
        for states in (self.keys, self.values):
            states[moved] = states[beam_idx[moved]]
        self._expose(len(beam_idx), self.keys.shape[2])


def stack_rows(rows: Sequence[LayerStates]) -> DynamicCache:
    """Return one cache that holds each row's states, padded on the left."""
    cache = DynamicCache()
    cache.layers = [_InPlaceLayer(layer_rows) for layer_rows in zip(*rows, strict=True)]
    return cache
