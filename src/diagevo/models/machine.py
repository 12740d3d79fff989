"""Describes the hardware that a run is planned for: this machine, or GPUs that the user names."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from diagevo.base.errors import InputError
from diagevo.models.processes import distributed
from diagevo.models.vllm.use import vllm_obstacle
from diagevo.recipe.schema import Recipe

# The memory that a program can use, in GiB.
_GPUS: dict[str, float] = {"B200": 178, "H200": 139, "H100": 79, "A100-40GB": 39, "A100": 79, "L40S": 44, "A6000": 47}
_GPUS |= {"RTX5090": 31, "RTX4090": 23.5, "RTX3090": 23.5, "A10": 22, "L4": 22}


@dataclass(frozen=True)
class Machine:
    gpu: str | None  # its name
    gpu_memory: float  # of each, in bytes
    ranks: int  # of the whole job
    local_ranks: int
    sharding: str  # as `distributed.launched_sharding` names it
    has_vllm: bool
    main_memory: float | None = None  # unknown for a machine that is only named

    def __str__(self) -> str:
        sharding = f", sharded with {self.sharding}" if self.sharding else ""
        if self.gpu:
            return f"{self.ranks} x {self.gpu} ({self.gpu_memory / 1e9:.1f} GB usable){sharding}"
        return f"{self.ranks} x CPU{sharding}"


def named_machine(text: str, recipe: Recipe) -> Machine:
    """Parse a description such as "8xH100" or "4x48GB". Each machine is taken to have up to 8 GPUs."""
    found = re.fullmatch(r"(?:([1-9]\d{0,3})\s*[x*\u00d7]\s*)?(.+)", text.strip(), re.IGNORECASE)
    kind, count = (_plain(found[2]), int(found[1] or 1)) if found else ("", 1)
    sizes = {_plain(name): gibibytes for name, gibibytes in _GPUS.items()}
    if re.fullmatch(r"[1-9]\d{0,3}GB", kind):
        sizes[kind] = int(kind.removesuffix("GB")) * 0.98
    if kind not in sizes:
        known = f"Names: {', '.join(_GPUS)}."
        raise InputError(f"--gpus {text!r}: write a count and a size or a name, such as 4x48GB or 8xH100. {known}")
    return Machine(kind, sizes[kind] * 2**30, count, min(count, 8), _advised_sharding(recipe, count), has_vllm=True)


def launched_machine(recipe: Recipe) -> Machine:
    """Describe this machine as this process was launched on it."""
    return _here(may_have_gpu=recipe.runtime.device != "cpu")


def whole_machine(recipe: Recipe) -> Machine:
    """Describe this machine with all its GPUs, unless a launcher has chosen. Only a GPU makes this import PyTorch."""
    has_driver = bool(shutil.which("nvidia-smi") or shutil.which("rocm-smi"))
    machine = _here(may_have_gpu=has_driver and recipe.runtime.device != "cpu")
    if machine.ranks > 1 or not machine.gpu:
        return machine
    import torch

    count = torch.cuda.device_count()
    return replace(machine, ranks=count, local_ranks=count, sharding=_advised_sharding(recipe, count))


def _here(may_have_gpu: bool) -> Machine:
    gpu, memory = None, 0
    if may_have_gpu:
        import torch

        if torch.cuda.is_available():
            found = torch.cuda.get_device_properties(torch.cuda.current_device())
            gpu, memory = found.name, found.total_memory
    launch = distributed.launched_size(), distributed.local_size(), distributed.launched_sharding()
    return Machine(gpu, memory, *launch, not vllm_obstacle("cuda" if gpu else "cpu"), _main_memory())


def _advised_sharding(recipe: Recipe, ranks: int) -> str:
    return "FSDP" if ranks > 1 and not recipe.lora else ""


def _main_memory() -> float:
    """Return main memory plus swap, or the lower limit of a container or a cluster's scheduler."""
    limits = [psutil.virtual_memory().total + psutil.swap_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller in ("", "memory"):
                file = "memory.limit_in_bytes" if controller else "memory.max"
                for group in (Path(name), *Path(name).parents):
                    with suppress(OSError, ValueError):  # it may say "max"
                        limits.append(int(Path("/sys/fs/cgroup", controller, *group.parts[1:], file).read_text()))
    return min(limits)


def _plain(name: str) -> str:
    """Drop what people may or may not write of a GPU's name."""
    return re.sub(r"NVIDIA|RTX|(?<=[AH]100)80GB$", "", re.sub(r"[\W_]", "", name.upper()))
