"""Saves and restores a training stage's state between updates. The trainer's own checkpoints would hold pickles."""

import hashlib
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import xxhash
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.torch import save_file
from torch.distributed.tensor import DTensor

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.base.files import NewerFormatError, flush_to_disk, read_record, write_json
from diagevo.method.records import Usage
from diagevo.models.processes import distributed
from diagevo.models.processes.watchdog import note_progress
from diagevo.store.run_directory import ATTEMPTS
from diagevo.store.tables import read_attempts, write_attempts
from diagevo.store.unfinished import Unfinished, digest
from diagevo.training.job import Training

_LARGEST_WEIGHT = 65_504  # the largest in fp16, and hundreds of times what trained models have


def _local(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class OptimizerState:
    """These are the weights and Adam's moments. Make this once training has begun and the model is sharded."""

    def __init__(self, trainer: Any) -> None:
        self._zero: Any = trainer.model_wrapped.optimizer if trainer.is_deepspeed_enabled else None
        self._optimizer = self._zero.optimizer if self._zero else trainer.optimizer
        shards = getattr(self._zero, "fp32_partitioned_groups_flat", None)
        self._weights: list[torch.Tensor] = (
            shards if shards else [weight for group in self._optimizer.param_groups for weight in group["params"]]
        )
        # ZeRO-1, ZeRO-2 and offloading keep further copies, which `restore` would leave stale.
        self.can_restore = not self._zero or (
            shards is not None and not (self._zero.offload_optimizer or self._zero.offload_param)
        )

    def is_sound(self) -> bool:
        held = (_local(weight) for weight in self._weights)
        return all(bool(each.abs().max() < _LARGEST_WEIGHT) for each in held if each.numel())  # NaN fails this too

    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        for index, weight in enumerate(self._weights):
            yield f"{index}.weight", _local(weight)
            for name, value in self._optimizer.state.get(weight, {}).items():
                yield f"{index}.{name}", _local(value)

    @torch.no_grad()
    def restore(self, names: Iterable[str], read: Callable[[str], torch.Tensor]) -> None:
        for stored in names:
            index, _, name = stored.partition(".")
            weight = self._weights[int(index)]
            if name == "step":
                self._optimizer.state[weight][name] = read(stored).to(weight.device, copy=True)
            elif name == "weight":
                _local(weight).copy_(read(stored))
            else:
                moment = self._optimizer.state[weight][name] = torch.zeros_like(weight)
                _local(moment).copy_(read(stored))

    @torch.no_grad()
    def finish_restoring(self) -> None:
        """Refresh the copy of the weights that ZeRO-3 computes with, and the small ones that it keeps gathered."""
        if self._zero:
            for working, exact in zip(self._zero.fp16_partitioned_groups_flat, self._weights, strict=True):
                working.data.copy_(exact.data)
            if gathered := self._zero.persistent_parameters:
                gathered[0].partition(gathered)


_RECORD = "checkpoint.json"
_PART_BYTES = 2 << 30  # a file's tensors all pass through main memory


class _Record(BaseModel):
    """This is written last, in place of the one before, so that there is always one whole checkpoint."""

    key: str
    updates: list[dict[str, float]]
    usage: Usage
    seconds: float
    attempts_hash: str
    shards: list[dict[str, str]]  # for each rank that wrote, the hashes of its files


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[type-var]


class TrainingCheckpoint:
    """All ranks call each method. `sharding` names how the model is split, and is empty if each rank has all of it."""

    def __init__(self, job: Training, unfinished: Unfinished, sharding: str) -> None:
        self._job, self._unfinished, self._is_sharded = job, unfinished, bool(sharding)
        self._has_files = self._is_sharded or distributed.rank() == 0
        layout = sharding and [sharding, distributed.world_size()]
        self._key = digest(unfinished.settings, unfinished.inputs, len(job.prompts), job.updates, layout)
        self._started = time.monotonic()
        self._found = self._find()
        self.updates = self._found.updates if self._found else []

    def _folder(self, updates: int) -> Path:
        return self._unfinished.folder / f"update-{updates}"

    def _own_files(self, record: _Record) -> dict[str, str]:
        return record.shards[distributed.rank() if self._is_sharded else 0]

    def _find(self) -> _Record | None:
        path, record, fault = self._unfinished.folder / _RECORD, None, None
        try:
            record = read_record(path, _Record, "is damaged")
        except NewerFormatError:
            raise
        except InputError:
            fault = f"{path} is damaged"
        if record and record.key != self._key:
            fault = "its checkpoint was made with other settings or inputs, or on another number of processes"
        elif record and self._has_files:
            fault = next(self._faults(record), None)
        if fault := next(filter(None, distributed.gather(fault)), None):
            if distributed.rank() == 0:
                warn(f"{self._job.label} starts again from its first update: {fault}.")
                self._unfinished.discard()
            return None
        return record

    def _faults(self, record: _Record) -> Iterator[str]:
        for name, expected in {ATTEMPTS: record.attempts_hash, **self._own_files(record)}.items():
            if not (path := self._folder(len(record.updates)) / name).is_file():
                yield f"{path} is missing"
            elif _hash(path) != expected:
                yield f"{path} is damaged"

    def restore(self, state: OptimizerState) -> None:
        if not (record := self._found):
            return
        folder = self._folder(len(record.updates))
        for name in self._own_files(record):
            with safe_open(folder / name, framework="pt") as part:
                state.restore(part.keys(), part.get_tensor)
        state.finish_restoring()
        self._job.attempts[:] = read_attempts(folder / ATTEMPTS)
        self._unfinished.seconds, self._unfinished.updates = record.seconds, len(record.updates)
        if distributed.rank() == 0:
            self._job.usage.include(record.usage)
        say(f"{self._job.label}: going on after update {len(record.updates)} of {self._job.updates}")

    def save(self, state: OptimizerState, updates: list[dict[str, float]]) -> None:
        folder, files = self._folder(len(updates)), {}
        folder.mkdir(parents=True, exist_ok=True)
        for number, part in enumerate(_parts(state.tensors()) if self._has_files else ()):
            save_file(part, path := folder / f"rank-{distributed.rank()}-{number}.safetensors")
            flush_to_disk(path)
            files[path.name] = _hash(path)
            note_progress()
        gathered: list[Any] = distributed.gather((files, self._job.usage))
        if distributed.rank() == 0:
            write_attempts(folder / ATTEMPTS, self._job.attempts)
            flush_to_disk(folder / ATTEMPTS)
            flush_to_disk(folder)
            record = _Record(
                key=self._key,
                updates=updates,
                usage=Usage(),
                seconds=self._unfinished.seconds + time.monotonic() - self._started,
                attempts_hash=_hash(folder / ATTEMPTS),
                shards=[files for files, _ in gathered],
            )
            for _, usage in gathered:
                record.usage.include(usage)
            write_json(self._unfinished.folder / _RECORD, record.model_dump())
            for other in set(self._unfinished.folder.glob("update-*")) - {folder}:
                shutil.rmtree(other)
        distributed.barrier()


def _parts(tensors: Iterable[tuple[str, torch.Tensor]]) -> Iterator[dict[str, torch.Tensor]]:
    part: dict[str, torch.Tensor] = {}
    size = 0
    for name, tensor in tensors:
        part[name] = tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)  # shards may share a buffer
        if (size := size + tensor.nbytes) >= _PART_BYTES:
            yield part
            part, size = {}, 0
    yield part
