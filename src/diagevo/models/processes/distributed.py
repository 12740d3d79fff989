"""Coordinates many processes. Rank 0 runs the rounds and owns the run directory, and the others serve its calls.

So nothing is decided twice, and no rank can drift from another because a comparison timed out on only one of them.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from diagevo.base.errors import DiagevoError, InputError

T = TypeVar("T")

# A rank may wait for as long as a stage takes. One that dies closes its connections, which ends the wait at once,
# and one that hangs is for the watchdog.
TIMEOUT = timedelta(days=30)
_PART_BYTES = 1 << 26
_group: Any = None  # on gloo, so that a waiting rank keeps no kernel spinning on its GPU


def launched_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def local_size() -> int:
    """Return the number of processes on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1")) if launched_size() > 1 else 1


def is_first_on_machine() -> bool:
    return rank() % local_size() == 0


def launched_sharding() -> str:
    """Return the sharding that `accelerate launch` was given, or "". This is known before there is a trainer."""
    return next((kind for kind in ("FSDP", "DEEPSPEED") if os.environ.get(f"ACCELERATE_USE_{kind}") == "true"), "")


def world_size() -> int:
    return _group.size() if _group else 1


def rank() -> int:
    return _group.rank() if _group else 0


@contextmanager
def joined(device: str) -> Iterator[None]:
    """Connect the processes that a launcher started. accelerate and TRL take over the process group made here."""
    global _group
    import torch
    from torch import distributed

    if missing := [name for name in ("RANK", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
        raise InputError(f"WORLD_SIZE is set but {missing[0]} is not. Start many processes with `accelerate launch`.")
    if device == "cuda":
        if (local := int(os.environ["LOCAL_RANK"])) >= torch.cuda.device_count():
            raise InputError(
                f"This machine has {torch.cuda.device_count()} GPUs for more processes. Lower --num_processes."
            )
        torch.cuda.set_device(local)
    is_ours = not distributed.is_initialized()
    if is_ours:
        # accelerate would choose the same backends. FSDP needs gloo to gather a checkpoint in main memory.
        on_gpu = "cuda:nccl,cpu:gloo" if launched_sharding() == "FSDP" else "nccl"
        distributed.init_process_group(on_gpu if device == "cuda" else "gloo", timeout=TIMEOUT)
    _group = distributed.new_group(backend="gloo", timeout=TIMEOUT)
    try:
        yield
    finally:
        _group = None
    if is_ours:  # not after a failure, when the others may be in the middle of a collective
        distributed.destroy_process_group()


def gather(value: T) -> list[T]:
    """Return every rank's value, in the order of the ranks. All ranks must call this."""
    if _group is None:
        return [value]
    from torch import distributed

    values: list[Any] = [None] * world_size()
    try:
        distributed.all_gather_object(values, value, group=_group)
    except RuntimeError:
        raise DiagevoError(f"Process {rank()} stops because another has ended; see that one's message.") from None
    return values


def barrier() -> None:
    gather(None)


def copy_to_machines(folder: Path) -> None:
    """Copy the files of rank 0's `folder` into that of each other machine. All ranks call this, each with its own."""
    if not (receivers := range(local_size(), world_size(), local_size())):
        return
    import torch
    from torch import distributed

    sizes = gather({file.name: file.stat().st_size for file in folder.iterdir()} if rank() == 0 else {})[0]
    for name, size in sizes.items() if is_first_on_machine() else ():
        with (folder / name).open("wb" if rank() else "rb") as file:
            for start in range(0, size, _PART_BYTES):
                part = torch.empty(min(_PART_BYTES, size - start), dtype=torch.uint8)
                if rank():
                    distributed.recv(part, 0, _group)
                    file.write(part.numpy().data)
                else:
                    file.readinto(part.numpy().data)  # type: ignore[attr-defined]
                    for receiver in receivers:
                        distributed.send(part, receiver, _group)
    barrier()


def everywhere(function: Callable[..., T], *arguments: Any) -> list[T]:
    """Call a module-level function on every rank, and return the results. Only rank 0 calls this."""
    gather(partial(function, *arguments))
    return gather(function(*arguments))


def serve_calls() -> None:
    """Serve the calls of `everywhere` until rank 0 calls `stop_serving`. All other ranks call this."""
    while call := gather(None)[0]:
        gather(call())


def stop_serving() -> None:
    gather(None)
