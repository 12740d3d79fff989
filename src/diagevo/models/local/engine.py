"""Runs the sampler's rows on a transformers model."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NoReturn

import torch
from llguidance import LLTokenizer
from llguidance.hf import from_tokenizer
from torch.nn.utils.parametrize import type_before_parametrizations

from diagevo.base.console import progress
from diagevo.method.protocols import Sampling
from diagevo.models.json_constraint import JsonConstraint
from diagevo.models.local.decoding import Decoder
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.responses import Row


class TransformersEngine:
    """What a call writes depends on no earlier call, not even in its rounding. Resuming relies on that."""

    slots = None  # it samples whole batches

    def __init__(self, model: Any, prompt_format: PromptFormat, batch_size: int) -> None:
        self.context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._model, self._format, self._batch_size = model, prompt_format, batch_size
        self._decoder = Decoder(model)
        self._end_tokens = prompt_format.end_tokens(model.generation_config.eos_token_id)

    @cached_property
    def _vocabulary(self) -> LLTokenizer:
        return from_tokenizer(self._format.tokenizer)  # takes about a second

    def prepare(self) -> None:
        """Each rank has a model of its own."""

    def stream(self, sampling: Sampling) -> NoReturn:
        raise TypeError("An engine without slots cannot stream.")

    def complete(self, rows: Sequence[Row], sampling: Sampling, label: str) -> None:
        markers = (*sampling.stop, *self._format.turn_stops)
        window = max((len(marker.encode()) + 1 for marker in markers), default=0)  # a token is at least one byte

        def stops(row: Row) -> bool:
            tail = self._format.decode(row.tokens[-window:]) if markers else ""
            return row.tokens[-1] in self._end_tokens or any(marker in tail for marker in markers)

        self._decoder.clear_prefixes()
        waiting = sorted(rows, key=lambda row: (len(row.prompt), row.prompt))  # like lengths waste the least padding
        with progress(label, len(waiting), "completion") as bar, onednn_linears(self._model):
            for start in range(0, len(waiting), self._batch_size):
                batch = waiting[start : start + self._batch_size]
                constraints = {id(row): JsonConstraint(self._vocabulary, row.schema) for row in batch if row.schema}
                self._decoder.complete(batch, sampling, stops, bar.update, constraints)


def _linear(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    if inputs.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return torch.nn.functional.linear(inputs, layer.weight, layer.bias)
    # PyTorch has no public call that applies oneDNN to weights in their ordinary layout.
    return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "none", [], "")


@contextmanager
def onednn_linears(model: torch.nn.Module) -> Iterator[None]:
    """Use oneDNN, which beats PyTorch's default on the few rows of a decoding step. It has no gradient."""
    available = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
    layers = [
        layer
        for layer in (model.modules() if available else ())
        if type_before_parametrizations(layer) is torch.nn.Linear
        and next(layer.parameters()).is_cpu
        and "forward" not in vars(layer)
    ]
    for layer in layers:
        vars(layer)["forward"] = partial(_linear, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]
