"""Decodes tokens. Unlike `generate`, this computes what rows share once, and drops a row that has finished."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from diagevo.base.errors import SettingsError
from diagevo.method.protocols import Sampling
from diagevo.models.json_constraint import JsonConstraint
from diagevo.models.local.kv_cache import PrefixCache, keeps_plain_states, shared_length, stack_rows
from diagevo.models.local.shared_attention import SharedBatch, can_share, shared_attention
from diagevo.models.responses import Row

_BLOCK = 256


def draw_token(logits: np.ndarray, sampling: Sampling, rng: np.random.Generator) -> int:
    """Draw from the top-p distribution by rejection, which needs no sorting of the vocabulary."""
    best = int(logits.argmax())
    if not np.isfinite(logits[best]):
        raise SettingsError("The model's output is not finite, so its weights are damaged. Lower its learning_rate.")
    if sampling.temperature == 0:
        return best
    weights = np.exp((logits - logits[best]) / np.float32(sampling.temperature))
    # Draw a block and then a token in it, as a running sum over the vocabulary would take longer than all the rest.
    blocks = np.cumsum(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), dtype=np.float64)
    while True:
        start = _BLOCK * _draw(blocks, rng)
        token = start + _draw(np.cumsum(weights[start : start + _BLOCK], dtype=np.float64), rng)
        if sampling.top_p == 1 or weights[weights > weights[token]].sum(dtype=np.float64) < sampling.top_p * blocks[-1]:
            return token


def _draw(cumulative: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right"))


class Decoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._can_share = can_share(model)
        self.clear_prefixes()

    def clear_prefixes(self) -> None:
        """Forget the prompts that were read so far."""
        self._prefixes = PrefixCache(self._model) if keeps_plain_states(self._model) else None

    @torch.no_grad()
    def complete(
        self,
        rows: Sequence[Row],
        sampling: Sampling,
        stops: Callable[[Row], bool],
        on_progress: Callable[[float], object],
        constraints: Mapping[int, JsonConstraint],
    ) -> None:
        """Fill in each row's `tokens` and `finish`, reporting to `on_progress` how many rows' worth of work is done.

        `constraints` are by the `id` of their row.
        """
        # Rows that have read and written the same so far are one branch, which takes one place in the batch.
        live, device = _branches(rows), self._model.device
        batch, logits = self._read_prompts([branch[0].prompt for branch in live])
        with shared_attention(self._model) if self._can_share else nullcontext():
            while True:
                for branch, scores in zip(live, logits.float().cpu().numpy(), strict=True):
                    for row in branch:
                        _extend(row, scores, sampling, stops, constraints.get(id(row)))
                on_progress(sum(_progress_of_step(row) for branch in live for row in branch))
                if not (kept := _fill_gaps(list(map(_branches, live)))):
                    return
                if (parents := [parent for parent, _ in kept]) != list(range(len(live))):
                    batch.keep(torch.tensor(parents, device=device))
                live = [branch for _, branch in kept]
                logits = batch.step(torch.tensor([branch[0].tokens[-1:] for branch in live], device=device))

    def _read_prompts(self, prompts: Sequence[tuple[int, ...]]) -> "tuple[SharedBatch | _StockBatch, torch.Tensor]":
        if self._prefixes is None:
            batch = _StockBatch(self._model, prompts, DynamicCache(config=self._model.config))
            width = max(map(len, prompts))
            padded = [[0] * (width - len(prompt)) + list(prompt) for prompt in prompts]
            return batch, batch.forward(torch.tensor(padded, device=self._model.device))
        common = shared_length(min(prompts), max(prompts)) if self._can_share else 0
        start, rests, logits = self._prefixes.read(prompts, common)
        if self._can_share:
            return SharedBatch(self._model, start, rests), logits
        return _StockBatch(self._model, prompts, stack_rows(rests)), logits


class _StockBatch:
    """This batch runs on the model's own attention, with its rows padded on the left."""

    def __init__(self, model: Any, prompts: Sequence[tuple[int, ...]], cache: DynamicCache) -> None:
        self._model, self._cache, width = model, cache, max(map(len, prompts))
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        self._mask = torch.tensor(mask, device=model.device)

    def keep(self, order: torch.Tensor) -> None:
        self._cache.reorder_cache(order)
        self._mask = self._mask[order]

    def step(self, tokens: torch.Tensor) -> torch.Tensor:
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return self.forward(tokens)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        output = self._model(
            input_ids=tokens,
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
            past_key_values=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1]


def _extend(
    row: Row, logits: np.ndarray, sampling: Sampling, stops: Callable[[Row], bool], constraint: JsonConstraint | None
) -> None:
    if constraint:
        logits = constraint.mask(logits)
    row.tokens.append(draw_token(logits, sampling, row.rng))
    if constraint.consume(row.tokens[-1]) if constraint else stops(row):
        row.finish = "stop"
    elif len(row.tokens) >= row.max_tokens:
        row.finish = "length"


def _progress_of_step(row: Row) -> float:
    """Count each token as a share of its row, because whole rows would leave the bar at zero for most of a batch."""
    tokens = row.max_tokens - len(row.tokens) + 1 if row.finish else 1  # a row that ends early adds all the rest
    return tokens / row.max_tokens


def _branches(rows: Sequence[Row]) -> list[list[Row]]:
    """Group the unfinished rows by their prompt and their last token."""
    branches = defaultdict(list)
    for row in rows:
        if row.finish is None:
            branches[row.tokens[-1] if row.tokens else row.prompt].append(row)
    return list(branches.values())


def _fill_gaps(children: Sequence[Sequence[list[Row]]]) -> list[tuple[int, list[Row]]]:
    """Return each branch with its parent's place. New and last ones fill the gaps, so that the rest stay put."""
    places = [(parent, each[0]) if each else None for parent, each in enumerate(children)]
    places += [(parent, branch) for parent, each in enumerate(children) for branch in each[1:]]
    count = sum(map(len, children))
    movers = filter(None, places[count:])
    return [place or next(movers) for place in places[:count]]
