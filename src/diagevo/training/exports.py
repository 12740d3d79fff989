"""Hands the trainer's weights to the samplers of all ranks, through each machine's shared memory where it can."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

from diagevo.base.console import size, warn
from diagevo.models.processes import distributed
from diagevo.models.processes.child import start_guarded
from diagevo.training.job import save_policy

SHARED_MEMORY = Path("/dev/shm")
_SPARE_BYTES = 1 << 26


@contextmanager
def exported(trainer: Any, dtype: torch.dtype | None, on_disk: Path, needs_file: bool) -> Iterator[Path]:
    """Yield a folder with the trained weights. It is `on_disk` if a server `needs_file`. All ranks call this."""
    weights = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    # Under ZeRO-3, a weight is empty and notes its own size.
    needed = sum(getattr(weight, "ds_numel", weight.numel()) for weight in weights) * (dtype or torch.float32).itemsize
    with ExitStack() as stack:
        folder = on_disk
        if not needs_file and _every_machine_has_room(needed):
            own = stack.enter_context(_in_shared_memory()) if distributed.is_first_on_machine() else None
            folder = next(each for each in distributed.gather(own)[distributed.rank() :: -1] if each)
        elif distributed.rank() == 0:
            stack.callback(shutil.rmtree, on_disk, ignore_errors=True)
        save_policy(trainer, folder, dtype)
        if folder != on_disk:
            distributed.copy_to_machines(folder)
        yield folder
        distributed.barrier()  # no rank is still reading it


def _every_machine_has_room(needed: int) -> bool:
    free = min(distributed.gather(shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0))
    has_room = free >= needed + _SPARE_BYTES
    if not has_room and distributed.rank() == 0:
        _warn_of_disk(needed)
    return has_room


@cache
def _warn_of_disk(needed: int) -> None:
    warn(
        f"{SHARED_MEMORY} has no room for {size(needed)} of weights, so each update writes them to the run directory. "
        "In Docker, raise --shm-size."
    )


@contextmanager
def _in_shared_memory() -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(prefix="diagevo-", dir=SHARED_MEMORY, ignore_cleanup_errors=True) as folder,
        start_guarded([], folder),  # deletes it if this process is killed
    ):
        yield Path(folder)
