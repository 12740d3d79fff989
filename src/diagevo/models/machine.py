"""Describes the hardware that a run is planned for: this machine, or GPUs that the user names."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from diagevo.base.errors import InputError
from diagevo.models.processes import distributed
from diagevo.models.vllm.use import is_cpu_build, vllm_obstacle
from diagevo.recipe.schema import Recipe


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: float  # in bytes
    teraflops: float  # the nominal peak, for dense bf16


# The memory is what a program can use, in GiB.
_GPUS = {
    name: Gpu(name, gibibytes * 2**30, teraflops)
    for name, gibibytes, teraflops in [
        ("B200", 178, 2250),
        ("H200", 139, 989),
        ("H100", 79, 989),
        ("A100-40GB", 39, 312),
        ("A100", 79, 312),
        ("L40S", 44, 362),
        ("A6000", 47, 155),
        ("RTX5090", 31, 210),
        ("RTX4090", 23.5, 165),
        ("RTX3090", 23.5, 71),
        ("A10", 22, 125),
        ("L4", 22, 121),
    ]
}
_UNKNOWN_TERAFLOPS = 300


@dataclass(frozen=True)
class Machine:
    gpu: Gpu | None
    ranks: int = 1  # of the whole job
    local_ranks: int = 1
    sharding: str = ""  # as `distributed.launched_sharding` names it
    main_memory: float | None = None  # unknown for a machine that is only named
    has_vllm: bool = False
    vllm_on_cpu: bool = False

    def __str__(self) -> str:
        sharding = {"FSDP": ", sharded with FSDP", "DEEPSPEED": ", sharded with DeepSpeed"}.get(self.sharding, "")
        if self.gpu:
            memory = f"{self.gpu.memory / 2**30:.1f} GiB usable, which is {self.gpu.memory / 1e9:.1f} GB"
            return f"{self.ranks} x {self.gpu.name} ({memory}){sharding}"
        return f"{self.ranks} process{'es' * (self.ranks > 1)} on {cores()} CPU cores{sharding}"


def named_machine(text: str, recipe: Recipe) -> Machine:
    """Parse a description such as "8xH100" or "4x48GB". Each machine is taken to have up to 8 GPUs."""
    found = re.fullmatch(r"(?:([1-9]\d{0,3})\s*[x*\u00d7]\s*)?(.+)", text.strip(), re.IGNORECASE)
    kind, count = (_plain(found[2]), int(found[1] or 1)) if found else ("", 1)
    kind = re.sub(r"^NVIDIA|(?<=[AH]100)80GB$", "", kind)
    gpu = next((each for each in _GPUS.values() if kind in (_plain(each.name), f"RTX{each.name}")), None)
    if size := re.fullmatch(r"([1-9]\d{0,3})GB", kind):
        gpu = Gpu(f"{size[1]}GB GPU", int(size[1]) * 0.98 * 2**30, _UNKNOWN_TERAFLOPS)
    if not (gpu := gpu or _GPUS.get(f"RTX{kind}")):
        known = f"Names: {', '.join(_GPUS)}."
        raise InputError(f"--gpus {text!r}: write a count and a size or a name, such as 4x48GB or 8xH100. {known}")
    return Machine(gpu, count, min(count, 8), _advised_sharding(recipe, count), has_vllm=True)


def launched_machine(recipe: Recipe) -> Machine:
    """Describe this machine as this process was launched on it."""
    gpu = None if recipe.runtime.device == "cpu" else _present_gpus()[0]
    return _here(gpu, distributed.launched_size(), distributed.local_size(), distributed.launched_sharding())


def whole_machine(recipe: Recipe) -> Machine:
    """Describe this machine with all its GPUs, unless a launcher has chosen. Only a GPU makes this import PyTorch."""
    has_driver = shutil.which("nvidia-smi") or shutil.which("rocm-smi")
    gpu, count = _present_gpus() if recipe.runtime.device != "cpu" and has_driver else (None, 1)
    if distributed.launched_size() > 1:
        return _here(gpu, distributed.launched_size(), distributed.local_size(), distributed.launched_sharding())
    return _here(gpu, count, count, _advised_sharding(recipe, count))


def _known_name(name: str) -> str:
    """Translate the driver's name of a GPU into the one that `--gpus` takes. An unknown name stays as it is."""
    return next((each for each in _GPUS if re.search(rf"{each.partition('-')[0]}(?!\d)", _plain(name))), name)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _here(gpu: Gpu | None, ranks: int, local_ranks: int, sharding: str) -> Machine:
    has_vllm = not vllm_obstacle("cuda" if gpu else "cpu")
    return Machine(gpu, ranks, local_ranks, sharding, _main_memory(), has_vllm, has_vllm and is_cpu_build())


def _advised_sharding(recipe: Recipe, ranks: int) -> str:
    return "FSDP" if ranks > 1 and not recipe.lora else ""


def _present_gpus() -> tuple[Gpu | None, int]:
    import torch

    if not torch.cuda.is_available():
        return None, 1
    found = torch.cuda.get_device_properties(torch.cuda.current_device())
    name = _known_name(found.name).removesuffix("-40GB")
    teraflops = _GPUS[name].teraflops if name in _GPUS else _UNKNOWN_TERAFLOPS
    return Gpu(name, found.total_memory, teraflops), torch.cuda.device_count()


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
    return re.sub(r"[\W_]", "", name.upper())
