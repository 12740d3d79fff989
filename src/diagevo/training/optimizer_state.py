"""The tensors of a trainer that an update changes, as this rank holds them: whole, or its shards of them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor

_LARGEST_WEIGHT = 65_504  # the largest in fp16, and hundreds of times what trained models have


def _local(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class OptimizerState:
    """Make it once training has begun, when the trainer has sharded its model."""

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
        """ZeRO-3 computes with a copy of the optimizer's weights, and keeps the small ones gathered."""
        if self._zero:
            for working, exact in zip(self._zero.fp16_partitioned_groups_flat, self._weights, strict=True):
                working.data.copy_(exact.data)
            if gathered := self._zero.persistent_parameters:
                gathered[0].partition(gathered)
