"""Puts a frozen model on the engine that the recipe asks for, and takes everything off the GPU after a stage."""

import ctypes
import gc
import platform
from collections.abc import Callable
from pathlib import Path

import torch
from peft import PeftModel

from diagevo.method.records import Usage
from diagevo.models.loading import compute_dtype, device, load_format, load_model, unsharded, widened_on_use
from diagevo.models.local.engine import TransformersEngine
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.sampler import Engine, ModelSampler
from diagevo.models.vllm.client import VllmClient
from diagevo.models.vllm.engine import VllmEngine
from diagevo.models.vllm.use import VllmUse
from diagevo.recipe.models import DiagnosticianSettings, LanguageModel
from diagevo.recipe.schema import Runtime

_clients: dict[tuple[str, str | None, VllmUse], list[VllmClient]] = {}


def load_sampler(
    settings: LanguageModel,
    checkpoint: Path | None,
    runtime: Runtime,
    *,
    seed: int,
    usage: Usage,
    label: str,
    prompt_format: PromptFormat | None = None,
    vllm: VllmUse | None = None,
) -> ModelSampler:
    prompt_format = prompt_format or load_format(settings)
    engine: Engine
    if vllm:
        engine = VllmEngine(vllm_clients(settings, runtime, vllm), checkpoint, prompt_format)
    else:
        dtype = compute_dtype(runtime)
        is_held_small = isinstance(settings, DiagnosticianSettings) and runtime.low_memory_diagnostician
        with unsharded():
            model = load_model(settings, checkpoint, torch.bfloat16 if is_held_small else dtype)
        if is_held_small and dtype == torch.float32:
            model = widened_on_use(model)
        if isinstance(model, PeftModel) and dtype == torch.float32:  # in bf16, merging would round the adapter away
            model = model.merge_and_unload()
        engine = TransformersEngine(
            model.to(device(runtime)).eval(), prompt_format, runtime.completions_per_sampling_batch
        )
    return ModelSampler(engine, prompt_format, seed=seed, usage=usage, label=label)


def vllm_clients(settings: LanguageModel, runtime: Runtime, use: VllmUse) -> list[VllmClient]:
    """Return the model's clients. All its checkpoints share them until `release_memory`."""
    key = settings.name, settings.revision, use
    if key not in _clients:
        _clients[key] = [VllmClient(settings, runtime, use, engine) for engine in range(use.engines)]
    return _clients[key]


def start_asleep(settings: LanguageModel, runtime: Runtime, use: VllmUse) -> None:
    """Start this rank's server for training, which then serves the whole run."""
    for client in vllm_clients(settings, runtime, use):
        with client.serving(None):
            pass


def release_memory(keep: Callable[[VllmUse], bool] = lambda use: False) -> None:
    """Free the memory that the models of a finished stage held. The vLLM servers that `keep` accepts stay."""
    for key in [key for key in _clients if not keep(key[-1])]:
        for client in _clients.pop(key):
            client.close()
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # which would keep what one stage freed underneath the next
        ctypes.CDLL(None).malloc_trim(0)
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
