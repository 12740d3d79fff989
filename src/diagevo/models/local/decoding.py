"""Decodes tokens. Unlike `generate`, this takes new rows while others are under way, and drops a finished one."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from diagevo.base.errors import SettingsError
from diagevo.method.protocols import Sampling
from diagevo.models.json_constraint import JsonConstraint
from diagevo.models.local.shared_attention import SharedBatch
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


class StockBatch:
    """This batch runs on the model's own attention and cache, with its rows padded on the left."""

    takes_rows_at_any_step = False
    _cache: DynamicCache
    _mask: torch.Tensor

    def __init__(self, model: Any) -> None:
        self._model, self._numbers = model, dict[Row, int]()

    def step(self, rows: Sequence[Row], waiting: Iterable[Row]) -> tuple[torch.Tensor, list[int]]:
        """Return logits, and the number of each row's."""
        device = self._model.device
        texts = [(self._numbers[row], row.tokens[-1]) if row.tokens else row.prompt for row in rows]
        branches = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        if rows[0].tokens:
            parents, tokens = torch.tensor(list(branches), device=device).split(1, 1)
            self._cache.reorder_cache(parents[:, 0])
            self._mask = torch.nn.functional.pad(self._mask[parents[:, 0]], (0, 1), value=1)
        else:
            prompts = [torch.tensor(prompt, device=device) for prompt in branches]
            tokens = torch.nn.utils.rnn.pad_sequence(prompts, True, -1, "left")
            self._cache, self._mask = DynamicCache(config=self._model.config), (tokens >= 0).long()
        self._numbers = {row: branches[text] for row, text in zip(rows, texts, strict=True)}
        output = self._model(
            input_ids=tokens.clamp(min=0),
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
            past_key_values=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1], list(self._numbers.values())


class Decoder:
    """It works on at most `slots` rows. `constrain` gives the constraint of a row that has a schema."""

    def __init__(
        self,
        batch: SharedBatch | StockBatch,
        slots: int,
        sampling: Sampling,
        stops: Callable[[Row], bool],
        constrain: Callable[[dict[str, Any]], JsonConstraint],
    ) -> None:
        self._batch, self._slots, self._sampling = batch, slots, sampling
        self._stops, self._constrain = stops, constrain
        self._waiting: deque[Row] = deque()
        self._live: dict[Row, JsonConstraint | None] = {}

    @torch.no_grad()
    def step(self, new: Sequence[Row]) -> list[Row]:
        """Take new rows, write one token in each that has a slot, and return those that have finished."""
        self._waiting.extend(row for row in new if not row.follows)
        self._waiting.extendleft(row for row in reversed(new) if row.follows)  # their earlier turns hold memory
        may_join = self._batch.takes_rows_at_any_step or not self._live
        while may_join and self._waiting and len(self._live) < self._slots:
            row = self._waiting.popleft()
            self._live[row] = self._constrain(row.schema) if row.schema else None
        if not (rows := list(self._live)):
            return []
        logits, numbers = self._batch.step(rows, self._waiting)
        scores = logits.float().cpu().numpy()
        for row, number in zip(rows, numbers, strict=True):
            self._extend(row, scores[number], self._live[row])
        self._live = {row: constraint for row, constraint in self._live.items() if not row.finish}
        return [row for row in rows if row.finish]

    def _extend(self, row: Row, logits: np.ndarray, constraint: JsonConstraint | None) -> None:
        row.tokens.append(draw_token(constraint.mask(logits) if constraint else logits, self._sampling, row.rng))
        if constraint.consume(row.tokens[-1]) if constraint else self._stops(row):
            row.finish = "stop"
        elif len(row.tokens) >= row.max_tokens:
            row.finish = "length"
