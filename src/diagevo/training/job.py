"""What a role is trained on, and how its weights are taken out of a trainer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from diagevo.method.diagnosis.failures import Attempt
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.models.loading import saving_options
from diagevo.models.processes import distributed
from diagevo.recipe.schema import Role
from diagevo.store.unfinished import Unfinished


@dataclass(frozen=True)
class Training:
    label: str
    role: Role
    start: Path | None  # the previous round's checkpoint, which is also the KL reference; None for the base model
    prompts: Sequence[Prompt]  # of all ranks, in order, the same number for every update
    columns: Mapping[str, Sequence[Any]]  # a value for each prompt, handed to `reward`
    updates: int
    reward: Callable[..., list[float]] | None  # None in the supervised step
    seed: int
    usage: Usage
    log_dir: Path
    unfinished: Unfinished | None = None  # where its checkpoints go
    attempts: list[Attempt] = field(default_factory=list)  # what `reward` has captured; a checkpoint keeps it

    def updates_done(self, trainer_state: Any) -> int:
        """The trainer counts optimizer steps."""
        return trainer_state.global_step // self.role.optimizer_steps_per_update


def is_sharded(trainer: Any) -> bool:
    return bool(trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled)


def save_policy(trainer: Any, destination: Path, dtype: torch.dtype | None = None) -> None:
    """Save the trained weights. All ranks call this, and return when the first has written the files."""
    model = trainer.accelerator.unwrap_model(trainer.model)
    weights = trainer.accelerator.get_state_dict(trainer.model_wrapped) if is_sharded(trainer) else model.state_dict()
    if distributed.rank() == 0:
        options = saving_options(model)
        for copy in () if options else model.all_tied_weights_keys:  # gathering or casting would untie them
            weights.pop(copy, None)
        if dtype:
            weights = {name: w.to("cpu", dtype) if w.is_floating_point() else w for name, w in weights.items()}
        model.save_pretrained(destination, state_dict=weights, **options)
    distributed.barrier()
