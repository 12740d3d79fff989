"""The `Sampler` on a transformers model. Generation, voting, diagnosis and GRPO's rollouts all go through it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from llguidance import LLTokenizer

from diagevo.backends.cpu_kernels import onednn_linears
from diagevo.backends.decoding import Decoder, Row
from diagevo.backends.json_constraint import JsonConstraint, read_vocabulary
from diagevo.backends.prompt_format import PromptFormat
from diagevo.method.protocols import Completion, Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.report.console import progress


class TransformersSampler:
    """Caches what it reads, so make a new one after the model's weights change."""

    def __init__(
        self, model: Any, prompt_format: PromptFormat, *, seed: int, batch_size: int, usage: Usage, label: str
    ) -> None:
        self.format = prompt_format
        self._model, self._decoder = model, Decoder(model)
        self._end_tokens = prompt_format.end_tokens(model.generation_config.eos_token_id)
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._batch_size, self._usage = batch_size, usage
        self.restart(seed, label)

    def restart(self, seed: int, label: str) -> None:
        self._rng, self._label = np.random.default_rng(seed), label

    @cached_property
    def _vocabulary(self) -> LLTokenizer:
        return read_vocabulary(self.format.tokenizer)

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1) -> list[list[Completion]]:
        repeated = [prompt for prompt in prompts for _ in range(n)]
        completions = [completion for completion, _ in self.roll_out(repeated, sampling)]
        return [completions[start : start + n] for start in range(0, len(completions), n)]

    def roll_out(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[tuple[Completion, Row]]:
        """One completion of each prompt, with the tokens behind it."""
        encoded = {key: self.format.encode(prompt) for key, prompt in {id(p): p for p in prompts}.items()}
        rows = [
            self._row(encoded[id(prompt)], sampling, rng)
            for prompt, rng in zip(prompts, self._rng.spawn(len(prompts)), strict=True)
        ]
        # Rows of like length waste the least padding.
        waiting = [(row, prompt) for row, prompt in zip(rows, prompts, strict=True) if not row.finish]
        waiting.sort(key=lambda pair: len(pair[0].prompt))
        with progress(self._label, len(waiting), "completion") as bar, onednn_linears(self._model):
            for start in range(0, len(waiting), self._batch_size):
                self._complete(waiting[start : start + self._batch_size], sampling, bar)
        results = []
        for prompt, row in zip(prompts, rows, strict=True):
            assert row.finish
            self._usage.add(len(row.prompt), len(row.tokens), row.finish)
            text = self.format.reply(prompt, row.tokens, sampling.stop) if row.tokens else ""
            results.append((Completion(text, row.finish), row))
        return results

    def _row(self, prompt: tuple[int, ...], sampling: Sampling, rng: np.random.Generator) -> Row:
        room = sampling.max_tokens if self._context is None else min(sampling.max_tokens, self._context - len(prompt))
        return Row(prompt, room, rng, finish=None if room > 0 else "prompt_too_long")

    def _complete(self, batch: Sequence[tuple[Row, Prompt]], sampling: Sampling, bar: Any) -> None:
        markers = (*sampling.stop, *self.format.turn_stops)
        window = max((len(marker.encode()) + 1 for marker in markers), default=0)  # a token is at least one byte

        def stops(row: Row) -> bool:
            tail = self.format.decode(row.tokens[-window:]) if markers else ""
            return row.tokens[-1] in self._end_tokens or any(marker in tail for marker in markers)

        for row, prompt in batch:
            row.constraint = JsonConstraint(self._vocabulary, prompt.schema) if prompt.schema else None
        self._decoder.complete([row for row, _ in batch], sampling, stops, bar.update)
        for row, _ in batch:
            row.constraint = None  # a parser per row adds up over thousands of failures
