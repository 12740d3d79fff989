"""Runs the sampler's rows on a transformers model."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

import torch
from llguidance import LLTokenizer
from llguidance.hf import from_tokenizer
from torch.nn.utils.parametrize import type_before_parametrizations

from diagevo.base.console import is_first_process, warn
from diagevo.method.protocols import Sampling
from diagevo.models.json_constraint import JsonConstraint
from diagevo.models.local.decoding import Decoder, StockBatch
from diagevo.models.local.shared_attention import SharedBatch, can_share
from diagevo.models.processes.watchdog import note_progress
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.responses import Row

_warn_once = cache(warn)


class TransformersEngine:
    """What a stream writes depends on no earlier one, not even in its rounding. Resuming relies on that."""

    is_repeatable = True

    def __init__(self, model: Any, prompt_format: PromptFormat, slots: int) -> None:
        self.context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._model, self._format, self.slots = model, prompt_format, slots
        self._batch = SharedBatch if can_share(model) else StockBatch
        if self._batch is StockBatch and is_first_process():
            _warn_once(f"A {model.config.model_type} model cannot share prompts between rows, so it samples slowly.")
        self._end_tokens = prompt_format.end_tokens(model.generation_config.eos_token_id)

    @cached_property
    def _vocabulary(self) -> LLTokenizer:
        return from_tokenizer(self._format.tokenizer)  # takes about a second

    def prepare(self) -> None:
        """Each rank has a model of its own."""

    @contextmanager
    def stream(self, sampling: Sampling) -> Iterator[Callable[[Sequence[Row]], list[Row]]]:
        markers = (*sampling.stop, *self._format.turn_stops)
        window = max((len(marker.encode()) + 1 for marker in markers), default=0)  # a token is at least one byte

        def stops(row: Row) -> bool:
            tail = self._format.decode(row.tokens[-window:]) if markers else ""
            return row.tokens[-1] in self._end_tokens or any(marker in tail for marker in markers)

        def send(rows: Sequence[Row]) -> list[Row]:
            note_progress()
            return decoder.step(rows)

        def constrain(schema: dict[str, Any]) -> JsonConstraint:
            return JsonConstraint(self._vocabulary, schema)

        decoder = Decoder(self._batch(self._model), self.slots, sampling, stops, constrain)
        with onednn_linears(self._model):
            yield send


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
