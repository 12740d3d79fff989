"""The token loop. Unlike `generate`, it reads a shared prefix once and stops computing a row that has finished."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from diagevo.backends.json_constraint import JsonConstraint
from diagevo.backends.kv_cache import PrefixCache, keeps_plain_states, stack_rows
from diagevo.backends.sampler import Row
from diagevo.errors import DiagevoError
from diagevo.method.protocols import Sampling


def draw_token(logits: np.ndarray, sampling: Sampling, rng: np.random.Generator) -> int:
    """Nucleus sampling by rejection: the usual distribution, without sorting the vocabulary."""
    best = int(logits.argmax())
    if not np.isfinite(logits[best]):
        raise DiagevoError("The model's output is not finite, so its weights are damaged. Lower its learning_rate.")
    if sampling.temperature == 0:
        return best
    weights = np.exp((logits - logits[best]) / np.float32(sampling.temperature))
    cumulative = np.cumsum(weights, dtype=np.float64)
    total = cumulative[-1]
    while True:
        token = int(np.searchsorted(cumulative, rng.random() * total, side="right"))
        if sampling.top_p == 1 or weights[weights > weights[token]].sum(dtype=np.float64) < sampling.top_p * total:
            return token


class Decoder:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._prefixes = PrefixCache(model) if keeps_plain_states(model) else None

    @torch.no_grad()
    def complete(
        self,
        rows: Sequence[Row],
        sampling: Sampling,
        stops: Callable[[Row], bool],
        advance: Callable[[float], object],
        constraints: Mapping[int, JsonConstraint],
    ) -> None:
        """Fill in each row's `tokens` and `finish`, reporting to `advance` how many rows' worth of work is done.

        `constraints` are by the `id` of their row.
        """
        live, device = list(rows), self._model.device
        width = max(len(row.prompt) for row in live)
        mask = torch.tensor([[0] * (width - len(row.prompt)) + [1] * len(row.prompt) for row in live], device=device)
        cache, logits = self._read_prompts(live, mask)
        while True:
            for row, scores in zip(live, logits.float().cpu().numpy(), strict=True):
                _extend(row, scores, sampling, stops, constraints.get(id(row)))
            # A token is a share of its row, and a row that ends early gives up the rest. Counting only finished rows
            # would leave the bar at zero for most of a batch.
            advance(sum((row.max_tokens - len(row.tokens) + 1 if row.finish else 1) / row.max_tokens for row in live))
            kept = _fill_gaps([row.finish is None for row in live])
            if not kept:
                return
            if len(kept) < len(live):
                order = torch.tensor(kept, device=device)
                cache.reorder_cache(order)
                mask, live = mask[order], [live[position] for position in kept]
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            logits = self._forward(torch.tensor([row.tokens[-1:] for row in live], device=device), mask, cache)

    def _read_prompts(self, rows: Sequence[Row], mask: torch.Tensor) -> tuple[DynamicCache, torch.Tensor]:
        if self._prefixes is None:
            cache = DynamicCache(config=self._model.config)
            padded = [[0] * (mask.shape[1] - len(row.prompt)) + list(row.prompt) for row in rows]
            return cache, self._forward(torch.tensor(padded, device=mask.device), mask, cache)
        # In sorted order, each prompt follows the one that it shares most with.
        read = {prompt: self._prefixes.read(prompt) for prompt in sorted({row.prompt for row in rows})}
        states, logits = zip(*(read[row.prompt] for row in rows), strict=True)
        return stack_rows(states), torch.stack(logits)

    def _forward(self, tokens: torch.Tensor, mask: torch.Tensor, cache: DynamicCache) -> torch.Tensor:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        output = self._model(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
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
    if constraint.advance(row.tokens[-1]) if constraint else stops(row):
        row.finish = "stop"
    elif len(row.tokens) >= row.max_tokens:
        row.finish = "length"


def _fill_gaps(alive: Sequence[bool]) -> list[int]:
    """Positions of the live rows, with the last ones moved into the gaps so that the rest stay where they are."""
    count = sum(alive)
    movers = (position for position in range(count, len(alive)) if alive[position])
    return [position if alive[position] else next(movers) for position in range(count)]
