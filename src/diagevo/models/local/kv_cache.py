"""Holds keys and values once, however many rows read them, and computes attention over them.

A token attends to three levels: the start that prompts share, the rest of its prompt, and its own response. Stock
attention copies the first two for each row and each query head, which takes most of a step on a CPU.
"""

import math
import mmap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import torch


class Span(NamedTuple):
    """The first `length` tokens in a slot of one level."""

    slot: int
    length: int


Place = tuple[Span, ...]  # a text, with a span in each level that it reaches


class Read(NamedTuple):
    """The model reads `tokens` after the text at `place`, and they are stored in the last level of that."""

    place: Place
    tokens: tuple[int, ...]
    source: int | None = None  # the slot from which that level's earlier tokens must first be copied


@dataclass
class Level:
    """`states` has the keys and values by layer, each [slots, heads, tokens, head size]."""

    states: dict[int, list[torch.Tensor]] = field(default_factory=dict)
    lengths: dict[int, int] = field(default_factory=dict)  # of the text in each slot
    slots: int = 0
    tokens: int = 0

    def reserve(self, spans: Iterable[Span]) -> None:
        """Keep only these spans. Growing copies them, so the level grows by more than is needed."""
        self.lengths = dict(sorted(spans))
        slots, tokens = max(self.lengths) + 1, max(self.lengths.values())
        if slots > self.slots:
            self.slots = max(slots, self.slots * 5 // 4)
        if tokens > self.tokens:
            self.tokens = max(tokens, self.tokens * 5 // 4 + 8)

    def grown(self, layer: int, like: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        old = self.states.get(layer)
        if not old or (len(old[0]), old[0].shape[2]) != (self.slots, self.tokens):
            self.states[layer] = [
                _zeros((self.slots, each.shape[1], self.tokens, each.shape[2]), each) for each in like
            ]
            for before, after in zip(old or (), self.states[layer], strict=False):
                for slot, texts in enumerate(before):
                    length = min(self.lengths.get(slot, 0), texts.shape[1])
                    after[slot, :, :length] = texts[:, :length]
        return self.states[layer]


def _zeros(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    """A mapped page takes memory only once it is written. So on a CPU, one long text does not enlarge every slot."""
    if not like.is_cpu:
        return like.new_zeros(shape)
    pages = mmap.mmap(-1, math.prod(shape) * like.itemsize, access=mmap.ACCESS_COPY)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


def _place_among_equals(values: torch.Tensor) -> torch.Tensor:
    ordered, order = values.sort(stable=True)
    return order.argsort() - torch.searchsorted(ordered, values)


class _View:
    """What some tokens see of one level. Those that look at the same slot are multiplied with it in one product."""

    def __init__(self, slots: torch.Tensor, lengths: torch.Tensor) -> None:
        slots = slots.contiguous()
        used, group = slots.unique(return_inverse=True)
        first, end = int(used[0]), int(used[-1]) + 1
        is_dense = 2 * len(used) >= end - first  # then computing the gaps is cheaper than copying the rest
        self._slots = slice(first, end) if is_dense else used
        self._group = slots - first if is_dense else group
        self._position = _place_among_equals(slots)
        self._group_size, self.width = int(self._position.max()) + 1, int(lengths.max())

    def of(self, states: torch.Tensor) -> torch.Tensor:
        return states[:, :, : self.width][self._slots]

    def product(self, by_token: torch.Tensor, shared: torch.Tensor) -> torch.Tensor:
        """Multiply each token's [heads, queries, a] by its slot's [heads, a, b]."""
        _, heads, queries, size = by_token.shape
        if len(shared) == 1:
            return (by_token.transpose(0, 1).flatten(1, 2) @ shared[0]).unflatten(1, (-1, queries)).transpose(0, 1)
        by_group = by_token.new_zeros(len(shared), heads, self._group_size, queries, size)
        by_group[self._group, :, self._position] = by_token
        return (by_group.flatten(2, 3) @ shared).unflatten(2, (-1, queries))[self._group, :, self._position]


class Part:
    """Reads of a pass that end in the same level. The indices are worked out once, for all layers."""

    def __init__(self, levels: Sequence[Level], reads: Sequence[Read], device: torch.device) -> None:
        seen = [
            (*place[:-1], (place[-1].slot, place[-1].length + n + 1))
            for place, tokens, _ in reads
            for n in range(len(tokens))
        ]
        slots, lengths = torch.tensor(seen, device=device).permute(2, 1, 0)  # each is [levels, tokens]
        self.positions = lengths.sum(0) - 1
        self._slots, self._offsets = slots[-1], lengths[-1] - 1
        self._copies = [(source, *place[-1]) for place, _, source in reads if source is not None]
        self._views, distances = [], []
        for level, own, length, before in zip(levels, slots, lengths, accumulate(lengths, initial=0), strict=False):
            if (view := _View(own, length)).width:
                offsets = torch.arange(view.width, device=device)
                self._views.append((level, view))
                distances.append(((self.positions - before)[:, None] - offsets).where(offsets < length[:, None], -1))
        self._distances = torch.cat(distances, 1)[:, None, None]  # to each key, or -1 if that is another text's
        self._biases: dict[int | None, torch.Tensor] = {}

    def store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> None:
        pairs = [level.grown(layer, like=(keys, values)) for level, _ in self._views]
        for states, new in zip(pairs[-1], (keys, values), strict=True):
            states[self._slots, :, self._offsets] = new
            for source, slot, length in self._copies:  # a source may have been written just now
                states[slot, :, :length] = states[source, :, :length]

    def attend(self, layer: int, query: torch.Tensor, window: int | None) -> torch.Tensor:
        """`query` is [tokens, key heads, queries for each, head size]."""
        if window not in self._biases:
            is_hidden = (self._distances < 0) | (self._distances >= (window or torch.inf))
            self._biases[window] = torch.where(is_hidden, -torch.inf, 0.0).to(query.dtype)
        scores = [view.product(query, view.of(level.states[layer][0]).mT) for level, view in self._views]
        weights = torch.cat(scores, -1).add_(self._biases[window]).softmax(-1)
        parts = zip(self._views, weights.split([view.width for _, view in self._views], -1), strict=True)
        return reduce(torch.add, (view.product(own, view.of(level.states[layer][1])) for (level, view), own in parts))
