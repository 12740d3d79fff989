"""Puts a frozen model on the engine that the recipe asks for, and takes everything off the GPU after a stage."""

import gc
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch
from peft import PeftModel

from diagevo.backends.models import compute_dtype, device, load_format, load_model, unsharded
from diagevo.backends.prompt_format import PromptFormat
from diagevo.backends.sampler import Engine, ModelSampler
from diagevo.backends.transformers_engine import TransformersEngine
from diagevo.backends.vllm_engine import VllmClient, VllmEngine
from diagevo.backends.vllm_server import LocalServer
from diagevo.method.records import Usage
from diagevo.recipe import LanguageModel, Runtime
from diagevo.terminal.console import say

_clients: dict[tuple[str, str | None], VllmClient] = {}


@dataclass(frozen=True)
class VllmUse:
    on_users_server: bool = False
    lora_rank: int | None = None
    beside_trainer: bool = False


def vllm_obstacle(runtime: Runtime) -> str | None:
    """Why this process cannot start vLLM."""
    if device(runtime) != "cuda":
        return "vLLM needs a GPU"
    return None if find_spec("vllm") else "vLLM is not installed. In a clone, run: pip install '.[vllm]'"


def vllm_use(
    runtime: Runtime, *, is_trained_model: bool, lora_rank: int | None, beside_trainer: bool
) -> VllmUse | None:
    """None for transformers. The run's preflight has warned of an obstacle."""
    if runtime.backend != "vllm":
        return None
    if runtime.vllm.url and is_trained_model:
        return VllmUse(on_users_server=True)
    return None if vllm_obstacle(runtime) else VllmUse(False, lora_rank if is_trained_model else None, beside_trainer)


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
        engine = VllmEngine(vllm_client(settings, runtime, vllm), checkpoint, prompt_format)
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


def vllm_client(settings: LanguageModel, runtime: Runtime, use: VllmUse) -> VllmClient:
    key = settings.name, settings.revision
    if key not in _clients:
        server = None if use.on_users_server else LocalServer(settings, runtime, use.lora_rank, use.beside_trainer)
        try:
            if server:
                say(f"Starting vLLM for {settings.name}.")
                server.wait_until_ready()
            _clients[key] = VllmClient(settings, runtime.vllm, server, sleeps=use.beside_trainer)
        except BaseException:
            if server:
                server.stop()
            raise
    return _clients[key]


def release_memory() -> None:
    """Give back what the models of a finished stage held."""
    while _clients:
        _clients.popitem()[1].close()
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
