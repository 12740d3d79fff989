"""Loads models and tokenizers, on the device and in the precision that the recipe asks for."""

import gc
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from diagevo.backends.prompt_format import PromptFormat
from diagevo.backends.sampler import TransformersSampler
from diagevo.errors import InputError
from diagevo.method.records import Usage
from diagevo.recipe import LanguageModel, Runtime


def device(runtime: Runtime) -> str:
    if runtime.device == "cuda" and not torch.cuda.is_available():
        raise InputError("runtime.device is 'cuda', but PyTorch sees no GPU.")
    return "cuda" if runtime.device != "cpu" and torch.cuda.is_available() else "cpu"


def compute_dtype(runtime: Runtime) -> torch.dtype:
    if runtime.precision == "auto":
        native = device(runtime) == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if runtime.precision == "bf16" else torch.float32


def load_format(settings: LanguageModel) -> PromptFormat:
    tokenizer = AutoTokenizer.from_pretrained(settings.name, revision=settings.revision, trust_remote_code=False)
    return PromptFormat(tokenizer, settings)


def load_model(settings: LanguageModel, checkpoint: Path | None, dtype: torch.dtype, trainable: bool = False) -> Any:
    """The model of `settings`, or what a round made of it: whole weights, or an adapter on top of it."""
    is_adapter = checkpoint is not None and (checkpoint / "adapter_config.json").exists()
    name, revision = (settings.name, settings.revision) if is_adapter or not checkpoint else (str(checkpoint), None)
    model = AutoModelForCausalLM.from_pretrained(
        name, revision=revision, dtype=dtype, use_safetensors=True, trust_remote_code=False
    )
    return PeftModel.from_pretrained(model, str(checkpoint), is_trainable=trainable) if is_adapter else model


def load_sampler(
    settings: LanguageModel,
    checkpoint: Path | None,
    runtime: Runtime,
    *,
    seed: int,
    usage: Usage,
    label: str,
    prompt_format: PromptFormat | None = None,
) -> TransformersSampler:
    """A sampler on a frozen model."""
    dtype = compute_dtype(runtime)
    model = load_model(settings, checkpoint, dtype)
    if isinstance(model, PeftModel) and dtype == torch.float32:  # in bf16, merging would round the adapter away
        model = model.merge_and_unload()
    model = model.to(device(runtime)).eval()
    batch_size, prompt_format = runtime.completions_per_sampling_batch, prompt_format or load_format(settings)
    return TransformersSampler(model, prompt_format, seed=seed, batch_size=batch_size, usage=usage, label=label)


def save_merged(settings: LanguageModel, adapter: Path, destination: Path) -> None:
    """On the CPU, and in fp32, where the small updates survive."""
    load_model(settings, adapter, torch.float32).merge_and_unload().save_pretrained(destination)
    load_format(settings).tokenizer.save_pretrained(destination)


def release_memory() -> None:
    """Give back what the models of a finished stage held."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
