"""Proves that vLLM samples from the weights that it is handed.

vLLM can accept new weights and go on using some of the old ones. A training step is too small to show that, so the
engine gets weights of which every part is changed a lot, and its log-probabilities are set against transformers'.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft.tuners.lora import LoraLayer

from diagevo.base.errors import DiagevoError, InputError
from diagevo.method.protocols import Sampling
from diagevo.method.streaming import in_turn
from diagevo.models.hosting import release_memory, vllm_clients
from diagevo.models.loading import (
    compute_dtype,
    device,
    load_format,
    load_model,
    saving_options,
    unsharded,
    with_new_adapter,
)
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.responses import Row
from diagevo.models.vllm.engine import VllmEngine, require_context
from diagevo.models.vllm.limits import check_stops, sampling_roles
from diagevo.models.vllm.use import LARGEST_USUAL_GAP, VllmUse
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import task_of

_PROMPT_TOKENS = 136  # more than a block of the prefix cache, so that a cache that outlives its weights shows too
_ROWS, _SAMPLING = 2, Sampling(max_tokens=24, temperature=1.0, top_p=1.0)
_STRIDE = 12  # of the columns that are changed
_ADAPTER_SCALE = 6
# Changed weights magnify rounding, so no fixed limit suits bf16. The engine must be this many times nearer the right
# weights than any stale variant.
_CLEARLY = 3
# An engine that matches transformers to this share, as in fp32, has no such excuse. There, one stale matrix can show.
_EXACT, _CLEARLY_IF_EXACT = 1e-4, 10
# On the model's own weights, vLLM may be off by this share of what the least visible stale part would cause.
_TOLERANCE = 0.1

_Variant = Callable[[], AbstractContextManager[Any]]  # in it, the model has other weights
_Sample = Callable[..., list[Row]]


class _EngineError(DiagevoError):
    """The engine started, and then failed."""


@dataclass(frozen=True)
class _Change:
    model: Any  # has the weights of the last checkpoint
    checkpoints: list[Path]
    original: _Variant
    stale: dict[str, _Variant]  # what an engine may be left with, by the words for it


def hand_over_fault(recipe: Recipe, use: VllmUse, scratch: Path, context_tokens: int = 0) -> str | None:
    """Describe what goes wrong when vLLM is handed weights, or return None. Raise where a restart would not help.

    A server of our own stays, asleep, until `release_memory`.
    """
    prompt_format, use = load_format(recipe.model), replace(use, reloads=True)
    for name, role in sampling_roles(recipe).items():
        call_stops = prompt_format.tools.stops if name == "solver" and task_of(recipe).toolbox else ()
        check_stops(f"{name}.stop", role.stop, (*prompt_format.turn_stops, *call_stops))
    with unsharded():
        model = load_model(recipe.model, None, compute_dtype(recipe.runtime))
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        change = _new_adapters(model, recipe, scratch) if recipe.lora else _new_weights(model, scratch)
        sample = _start(recipe, use, prompt_format, context_tokens)
        try:
            sampled = _sample_in_turn(partial(sample, use), change.checkpoints)
            fault = _compare_with_transformers(_on_gpu_if_it_fits(change, recipe), *sampled)
        except _EngineError as error:
            if use.on_users_server:
                raise
            fault = f"fails when it is handed weights or put to sleep ({error})."
        if fault and recipe.lora and not use.on_users_server:
            _require_adapter_after_restart(recipe, partial(sample, replace(use, reloads=False)), change)
        return fault
    finally:
        model.to("meta")
        release_memory(keep=attrgetter("sleeps"))
        shutil.rmtree(scratch, ignore_errors=True)


def _on_gpu_if_it_fits(change: _Change, recipe: Recipe) -> _Change:
    release_memory(keep=attrgetter("sleeps"))
    if device(recipe.runtime) == "cuda" and change.model.get_memory_footprint() < 0.8 * torch.cuda.mem_get_info()[0]:
        change.model.cuda()
    return change


def _require_adapter_after_restart(recipe: Recipe, sample: _Sample, change: _Change) -> None:
    """A restarted server is still handed its adapter, so a restart mends only what an earlier turn left behind."""
    change.model.cpu()
    release_memory()
    try:
        rows = sample(change.checkpoints[-1])
        fault, _ = _judge(_on_gpu_if_it_fits(change, recipe), rows)
    except _EngineError as error:
        fault = f"fails on the adapter ({error})."
    if fault:
        raise InputError(
            f"Even after a restart, vLLM {fault} Change lora.target_modules or lora.peft, or set "
            "runtime.backend=transformers."
        )


def _new_weights(model: Any, scratch: Path) -> _Change:
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    ends = {embedding.weight, head.weight}
    layers = [weight for weight in model.parameters() if weight not in ends]
    _negate([*layers, *ends], _STRIDE)
    model.save_pretrained(scratch)
    head.weight = torch.nn.Parameter(head.weight.detach().clone())  # a tied head can be stale on its own
    parts = {"layers": layers, "embedding": [embedding.weight], "output head": [head.weight]}
    parts["weights"] = [weight for part in parts.values() for weight in part]
    stale: dict[str, _Variant] = {f"keeps its old {name}": partial(_negated, parts[name], _STRIDE) for name in parts}
    return _Change(model, [scratch], stale["keeps its old weights"], stale)


def _new_adapters(base: Any, recipe: Recipe, scratch: Path) -> _Change:
    """Save two adapters to load in turn. The base stays as it is, but the engine drops it whenever it sleeps."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = with_new_adapter(base, recipe, init_lora_weights=False)
    for layer in model.modules():
        if isinstance(layer, LoraLayer) and "default" in layer.lora_B:  # as large whatever the recipe's scaling
            layer.lora_B["default"].weight.data *= _ADAPTER_SCALE / layer.scaling["default"]
    outputs = [weight for name, weight in model.named_parameters() if "_B." in name]
    first = partial(_negated, outputs, 1)
    with first():
        model.save_pretrained(scratch / "first", **saving_options(model))
    model.save_pretrained(scratch / "second", **saving_options(model))
    stale: dict[str, _Variant] = {"ignores the adapter": model.disable_adapter, "keeps the old adapter": first}
    return _Change(model, [scratch / "first", scratch / "second"], model.disable_adapter, stale)


def _negate(weights: Sequence[torch.Tensor], stride: int) -> None:
    """Negate every `stride`-th column. That is exact in any precision and undoes itself, so it needs no copy."""
    for weight in weights:
        # In a norm, the signs would cancel those of the matrix beside it.
        columns = weight.data[..., ::stride] if weight.dim() > 1 else weight.data.view(-1)[1::stride]
        columns.neg_()


@contextmanager
def _negated(weights: Sequence[torch.Tensor], stride: int) -> Iterator[None]:
    _negate(weights, stride)
    yield
    _negate(weights, stride)


def _start(recipe: Recipe, use: VllmUse, prompt_format: PromptFormat, context_tokens: int) -> _Sample:
    """Start the server, and return a function that samples the check's rows from a checkpoint."""
    [client] = vllm_clients(recipe.model, recipe.runtime, use)
    client.start(None)
    client.connect()
    require_context(client, context_tokens)
    text = prompt_format.encode(recipe.solver_prompt("What is 12 + 7? " * _PROMPT_TOKENS))
    prompt = text[: min(_PROMPT_TOKENS, client.context // 2)]

    def sample(use: VllmUse, checkpoint: Path | None, sampling: Sampling = _SAMPLING) -> list[Row]:
        engine = VllmEngine(vllm_clients(recipe.model, recipe.runtime, use), checkpoint, prompt_format)
        engine.end_tokens = []  # a row that ended at once would show nothing
        length = min(sampling.max_tokens, len(prompt))
        rows = [Row(prompt, length, np.random.default_rng(seed), log_probs=[]) for seed in range(_ROWS)]
        try:
            with engine.stream(sampling) as send:
                in_turn(rows, _ROWS, send, "checking vLLM")
        except DiagevoError as error:
            raise _EngineError(str(error)) from None
        return rows

    return sample


def _sample_in_turn(sample: _Sample, changed: Sequence[Path]) -> list[list[Row]]:
    """Sample from the model's own weights, from the last of the `changed` checkpoints, and from its own again."""
    first, *_, last, back = (sample(checkpoint) for checkpoint in (None, *changed, None))
    # With a single candidate left, the log-probability after top-p would be 0.
    if min(value for row in sample(None, replace(_SAMPLING, top_p=1e-6)) for value in row.log_probs or ()) >= 0:
        raise DiagevoError("vLLM must report log-probabilities before top-p. Start it without --logprobs-mode.")
    return [first, last, back]


@torch.no_grad()
def _expected(model: Any, rows: Sequence[Row], variant: _Variant) -> torch.Tensor:
    found = []
    with variant():
        for row in rows:
            tokens = torch.tensor([[*row.prompt, *row.tokens]], device=model.device)
            logits = model(input_ids=tokens[:, :-1], use_cache=False).logits[0, -len(row.tokens) :]
            found.append(logits.float().log_softmax(-1).gather(1, tokens[0, -len(row.tokens) :, None]))
    return torch.cat(found).flatten().cpu()


def _gap(rows: Sequence[Row], log_probs: torch.Tensor) -> float:
    theirs = torch.tensor([value for row in rows for value in row.log_probs or ()])
    return float((theirs - log_probs).abs().mean())


def _judge(change: _Change, changed: list[Row], clearly: float = _CLEARLY) -> tuple[str | None, float]:
    """Return the engine's fault on the changed weights or None, and what the least visible stale part would cause."""
    right = _expected(change.model, changed, nullcontext)
    wrong = {fault: _expected(change.model, changed, variant) for fault, variant in change.stale.items()}
    least = min(float((right - each).abs().mean()) for each in wrong.values())
    found, (nearest, fault) = _gap(changed, right), min((_gap(changed, wrong[each]), each) for each in wrong)
    if clearly * found < nearest:
        return None, least
    fault = fault if clearly * nearest < found else "computes with other weights"
    return f"{fault} when it is handed new weights (log-probabilities are off by {found:.3g} a token).", least


def _compare_with_transformers(change: _Change, first: list[Row], changed: list[Row], back: list[Row]) -> str | None:
    before, after = (_gap(rows, _expected(change.model, rows, change.original)) for rows in (first, back))
    is_exact = before < _EXACT * _gap(first, torch.zeros(()))
    fault, least = _judge(change, changed, _CLEARLY_IF_EXACT if is_exact else _CLEARLY)
    if not before < max(_TOLERANCE * least, LARGEST_USUAL_GAP):
        raise DiagevoError(
            f"Before any hand-over, vLLM's log-probabilities differ from transformers' by {before:.3g} a token. "
            "It does not compute this model as the trainer does: check its weights and flags."
        )
    if not fault and not after < max(_TOLERANCE * least, _CLEARLY * before):
        return f"does not return to the model's own weights (log-probabilities are off by {after:.3g} a token)."
    return fault
