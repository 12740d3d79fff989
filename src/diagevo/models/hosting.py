"""Puts a frozen model on the engine that the recipe asks for, and takes everything off the GPU after a stage."""

import ctypes
import gc
import platform
from pathlib import Path

import torch
from peft import PeftModel

from diagevo.method.records import Usage
from diagevo.models.loading import compute_dtype, device, load_format, load_model, unsharded
from diagevo.models.local.engine import TransformersEngine
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.sampler import Engine, ModelSampler
from diagevo.models.vllm.client import VllmClient
from diagevo.models.vllm.engine import VllmEngine
from diagevo.models.vllm.use import VllmUse
from diagevo.recipe.models import LanguageModel
from diagevo.recipe.schema import Runtime

_clients: dict[tuple[str, str | None], list[VllmClient]] = {}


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
        with unsharded():
            model = load_model(settings, checkpoint, dtype)
        if isinstance(model, PeftModel) and dtype == torch.float32:  # in bf16, merging would round the adapter away
            model = model.merge_and_unload()
        engine = TransformersEngine(
            model.to(device(runtime)).eval(), prompt_format, runtime.completions_per_sampling_batch
        )
    return ModelSampler(engine, prompt_format, seed=seed, usage=usage, label=label)


def vllm_clients(settings: LanguageModel, runtime: Runtime, use: VllmUse) -> list[VllmClient]:
    """Return the model's clients. All its checkpoints share them until `release_memory`."""
    key = settings.name, settings.revision
    if key not in _clients:
        _clients[key] = [VllmClient(settings, runtime, use, engine) for engine in range(use.engines)]
    return _clients[key]


def release_memory() -> None:
    """Free the memory that the models of a finished stage held."""
    while _clients:
        for client in _clients.popitem()[1]:
            client.close()
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # which would keep what one stage freed underneath the next
        ctypes.CDLL(None).malloc_trim(0)
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
