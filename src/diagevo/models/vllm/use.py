"""Decides whether the installed vLLM can serve a run, and describes how a stage uses it."""

import os
import sys
from dataclasses import dataclass
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from diagevo.recipe.schema import Runtime

CPU_CACHE_BYTES = 1 << 30  # for keys and values, unless VLLM_CPU_KVCACHE_SPACE says otherwise
LARGEST_USUAL_GAP = 0.1  # between vLLM's and the trainer's log-probability of a token, from rounding


@dataclass(frozen=True)
class VllmUse:
    on_users_server: bool = False
    lora_rank: int | None = None
    beside_trainer: bool = False
    reloads: bool = False  # whether it was proven to take new weights. Otherwise it restarts for each checkpoint.
    engines: int = 1  # several take the machine's first GPUs, one each
    log_dir: Path | None = None

    @property
    def sleeps(self) -> bool:
        """Whether the server gives up its memory between its turns, and so can stay for a whole run."""
        return self.beside_trainer and self.reloads


def is_cpu_build() -> bool:
    """Decide this as vLLM does. Asking vLLM would take a long import, which also changes PyTorch's settings."""
    is_named_so = any("cpu" in each.version for each in distributions(name="vllm"))
    return is_named_so or sys.platform == "darwin" or os.environ.get("VLLM_TARGET_DEVICE") == "cpu"


def vllm_obstacle(device: str) -> str | None:
    """Return the reason why a process on this device cannot start vLLM, or None if it can."""
    if not find_spec("vllm"):
        return "vLLM is not installed. In a clone, run: pip install '.[vllm]'"
    return None if device == "cuda" or is_cpu_build() else "the installed vLLM is built for GPUs, and none is in use"


def vllm_use(runtime: Runtime, device: str, use: VllmUse, is_trained_model: bool) -> VllmUse | None:
    """Return None when sampling uses transformers. If vLLM cannot start, the run's preflight has warned of it."""
    if runtime.backend != "vllm":
        return None
    if runtime.vllm.url and is_trained_model:
        return VllmUse(on_users_server=True, reloads=True)
    return None if vllm_obstacle(device) else use
