"""Stores a prompt's keys and values once during decoding, however many rows continue it.

A row attends to three segments: the start that all prompts of the batch share, the rest of its prompt, and its own
tokens. Stock attention copies the first two for each row and each query head, which takes most of a step on a CPU.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from transformers import AttentionInterface, DynamicCache

from diagevo.models.local.kv_cache import GROWTH_TOKENS, LayerStates, attends_by_mask_alone, reordered

_NAME = "diagevo_shared"


@dataclass
class _Segment:
    """A segment holds, for each of several groups of rows, the tokens that the group shares."""

    states: list[list[torch.Tensor]]  # keys and values by layer, each [groups, heads, tokens, head size]
    bias: torch.Tensor  # [groups, 1, 1, tokens], minus infinity on padding
    group: torch.Tensor  # of each row
    position: torch.Tensor = field(init=False)  # of each row in its group
    group_size: int = field(init=False)

    def __post_init__(self) -> None:
        self.position = (self.group[:, None] == self.group).tril(-1).sum(1)
        self.group_size = int(self.position.max()) + 1

    @classmethod
    def of(cls, prompts: Sequence[LayerStates], groups: Sequence[int]) -> "_Segment":
        def padded(layer: int, part: int) -> torch.Tensor:
            spans = [each[layer][part][0].transpose(0, 1) for each in prompts]
            return torch.nn.utils.rnn.pad_sequence(spans, batch_first=True).transpose(1, 2).contiguous()

        ends = list(map(_length, prompts))
        like = prompts[0][0][0]
        is_padding = torch.arange(max(ends)) >= torch.tensor(ends)[:, None]
        bias = torch.where(is_padding, -torch.inf, 0.0)[:, None, None].to(like.device, like.dtype)
        states = [[padded(layer, part) for part in (0, 1)] for layer in range(len(prompts[0]))]
        return cls(states, bias, torch.tensor(groups, device=like.device))

    def product(self, by_row: torch.Tensor, shared: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        """Multiply each row's [heads, queries, a] by its group's [heads, a, b], in one product a group and head."""
        _, heads, queries, size = by_row.shape
        by_group = by_row.new_zeros(len(shared), heads, self.group_size, queries, size)
        by_group[self.group, :, self.position] = by_row
        result = by_group.flatten(2, 3) @ shared
        result = result if bias is None else result + bias
        return result.unflatten(2, (self.group_size, queries))[self.group, :, self.position]


def _length(states: LayerStates) -> int:
    return states[0][0].shape[2]


class SharedBatch:
    def __init__(self, model: Any, start: LayerStates, rests: Sequence[LayerStates]) -> None:
        self._model = model
        self._segments = [_Segment.of([start], [0] * len(rests))] if _length(start) else []
        if len(rests) > 1:
            self._segments.append(_Segment.of(rests, range(len(rests))))
        self._own = [[each.new_empty(len(rests), each.shape[1], 0, each.shape[3]) for each in pair] for pair in start]
        self._positions = torch.tensor([[_length(start) + _length(rest)] for rest in rests], device=model.device)
        self._written = 0

    def keep(self, order: torch.Tensor) -> None:
        """Keep these rows. One that is named twice goes on as two."""
        for pair in self._own:
            pair[:] = (reordered(states, order) for states in pair)
        self._segments = [replace(segment, group=segment.group[order]) for segment in self._segments]
        self._positions = self._positions[order]

    def step(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return the logits that follow one more token in each row. Call this inside `shared_attention`."""
        if self._written == self._own[0][0].shape[2]:
            room = min(self._written + 8, GROWTH_TOKENS)  # little at first, for short replies
            for pair in self._own:
                pair[:] = (torch.nn.functional.pad(states, (0, 0, 0, room)) for states in pair)
        positions = self._positions + self._written
        output = self._model(input_ids=tokens, position_ids=positions, use_cache=False, shared_batch=self)
        self._written += 1
        return output.logits[:, -1]

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        for states, new in zip(self._own[layer], (key, value), strict=True):
            states[:, :, self._written] = new[:, :, 0]
        keys, values = (states[:, :, : self._written + 1] for states in self._own[layer])
        query = query.reshape(len(query), key.shape[1], -1, query.shape[3]).to(keys.dtype)  # by key head
        scores = [each.product(query, each.states[layer][0].mT, each.bias) for each in self._segments]
        scores.append(query @ keys.mT)
        weights = torch.cat(scores, -1).softmax(-1, dtype=torch.float32).to(values.dtype)
        *shared, own = weights.split([part.shape[3] for part in scores], -1)
        result = own @ values
        for segment, part in zip(self._segments, shared, strict=True):
            result += segment.product(part, segment.states[layer][1])
        return result.flatten(1, 2)[:, None]


def _attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: object, **options: Any
) -> tuple[torch.Tensor, None]:
    scaling = options.get("scaling") or query.shape[3] ** -0.5
    return options["shared_batch"].attend(module.layer_idx, query * scaling, key, value), None


AttentionInterface.register(_NAME, _attention)


@contextmanager
def shared_attention(model: Any) -> Iterator[None]:
    decoder = model.get_decoder()
    decoder.set_attn_implementation(_NAME)
    try:
        yield
    finally:
        decoder.set_attn_implementation("sdpa")  # `can_share` admits no other


@torch.no_grad()
def can_share(model: Any) -> bool:
    """Try one step with both kinds of attention, since some architectures cache other states than they attend to."""
    if not attends_by_mask_alone(model):
        return False
    tokens, cache = torch.tensor([[5, 6, 7, 8]], device=model.device), DynamicCache()
    expected = model(input_ids=tokens, past_key_values=cache, use_cache=True, logits_to_keep=1).logits[0, -1].float()
    states, rest = ([(each.keys[:, :, a:3], each.values[:, :, a:3]) for each in cache.layers] for a in (0, 3))
    try:
        with shared_attention(model):
            found = SharedBatch(model, states, [rest]).step(tokens[:, 3:])[0].float()
    except (RuntimeError, LookupError, TypeError, AttributeError):
        return False
    is_exact = states[0][1].dtype == torch.float32
    return bool((found - expected).norm() <= (1e-3 if is_exact else 5e-2) * expected.norm())
