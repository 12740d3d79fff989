"""The `Sampler` on vLLM. It takes the same tokens and stops as the one on transformers, and reads replies alike."""

import json
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from diagevo.backends.models import compute_dtype, device
from diagevo.backends.prompt_format import PromptFormat
from diagevo.errors import InputError
from diagevo.method.protocols import Completion, Finish, Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.recipe import LanguageModel, Runtime

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the capacities that vLLM offers
_SPARE_GPU_SHARE = 0.1  # of the free memory, for what vLLM does not account for


class VllmSampler:
    def __init__(
        self, engine: Any, adapter: Any, prompt_format: PromptFormat, *, seed: int, usage: Usage, label: str
    ) -> None:
        self.format = prompt_format
        self._engine, self._adapter, self._usage = engine, adapter, usage
        self._context = engine.model_config.max_model_len
        declared = engine.model_config.try_get_generation_config().get("eos_token_id")
        self._end_tokens = sorted(prompt_format.end_tokens(declared))
        self.restart(seed, label)

    def restart(self, seed: int, label: str) -> None:
        self._rng, self._label = np.random.default_rng(seed), label

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1) -> list[list[Completion]]:
        from tqdm.auto import tqdm

        encoded = [self.format.encode(prompt) for prompt in prompts]
        fitting = [index for index, tokens in enumerate(encoded) if len(tokens) < self._context]
        outputs = self._engine.generate(
            [{"prompt_token_ids": list(encoded[index])} for index in fitting],
            [self._parameters(sampling, n, len(encoded[index])) for index in fitting],
            lora_request=self._adapter,
            use_tqdm=lambda *args, **options: tqdm(*args, **{**options, "desc": self._label, "leave": False}),
        )
        written = {index: output.outputs for index, output in zip(fitting, outputs, strict=True)}
        return [
            [self._completion(prompt, len(encoded[index]), sampling, row) for row in written.get(index, [None] * n)]
            for index, prompt in enumerate(prompts)
        ]

    def _parameters(self, sampling: Sampling, n: int, prompt_tokens: int) -> Any:
        from vllm import SamplingParams

        return SamplingParams(
            n=n,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            max_tokens=min(sampling.max_tokens, self._context - prompt_tokens),
            stop=[*sampling.stop, *self.format.turn_stops],
            stop_token_ids=self._end_tokens,
            seed=int(self._rng.integers(1 << 62)),
        )

    def _completion(self, prompt: Prompt, prompt_tokens: int, sampling: Sampling, row: Any) -> Completion:
        finish: Finish = "prompt_too_long" if row is None else "length" if row.finish_reason == "length" else "stop"
        tokens = list(row.token_ids) if row else []
        self._usage.add(prompt_tokens, len(tokens), finish)
        return Completion(self.format.reply(prompt, tokens, sampling.stop) if tokens else "", finish)


def load_vllm_sampler(
    settings: LanguageModel,
    adapter: Path | None,
    runtime: Runtime,
    *,
    seed: int,
    usage: Usage,
    label: str,
    prompt_format: PromptFormat,
) -> VllmSampler:
    """vLLM holds its GPU memory until this process ends."""
    if find_spec("vllm") is None:
        raise InputError("the vllm back end is not installed. In a clone, run: pip install '.[vllm]'")
    if device(runtime) != "cuda":
        raise InputError("the vllm back end needs a GPU.")
    os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")  # an engine process could outlive this one
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    from vllm import LLM
    from vllm.lora.request import LoRARequest

    free, total = torch.cuda.mem_get_info()
    engine = LLM(
        settings.name,
        revision=settings.revision,
        tokenizer_revision=settings.revision,
        dtype=str(compute_dtype(runtime)).removeprefix("torch."),
        load_format="safetensors",
        generation_config="vllm",  # or the model's own file would add a top-k or a repetition penalty
        gpu_memory_utilization=free / total * (1 - _SPARE_GPU_SHARE),
        max_model_len=-1,  # the model's context, or as much of it as fits
        **(_lora_options(adapter) if adapter else {}),
    )
    request = LoRARequest("adapter", 1, str(adapter)) if adapter else None
    return VllmSampler(engine, request, prompt_format, seed=seed, usage=usage, label=label)


def _lora_options(adapter: Path) -> dict[str, Any]:
    rank = json.loads((adapter / "adapter_config.json").read_bytes()).get("r", 0)
    return {"enable_lora": True, "max_lora_rank": next((size for size in _LORA_RANKS if size >= rank), rank)}
