"""Has the solver imitate responses, with TRL's `SFTTrainer`. The loss is on the response only."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from trl import SFTConfig, SFTTrainer
from trl.trainer.utils import pad

from diagevo.models.loading import load_format
from diagevo.models.processes import distributed
from diagevo.recipe.schema import Recipe
from diagevo.training import fsdp, passes
from diagevo.training.job import Training
from diagevo.training.options import batch_options, shared_options
from diagevo.training.trainer import fit_to_machine, policy, run_trainer


def train(recipe: Recipe, job: Training, destination: Path) -> list[dict[str, float]]:
    """The job's columns are each row's `prompt_ids`, `completion_ids` and `env_mask`. All ranks call this."""
    return run_trainer(recipe, job, job.columns, partial(_trainer, recipe, job), destination)


def _trainer(recipe: Recipe, job: Training, dataset: Dataset, output_dir: str) -> Any:
    steps = job.updates * job.role.optimizer_steps_per_update
    model, init_kwargs = policy(recipe, job)
    options = shared_options(recipe, job.role, job.seed) | {"lr_scheduler_type": "linear"}
    config = SFTConfig(
        output_dir=output_dir,
        run_name=job.label,
        model_init_kwargs=init_kwargs,
        max_steps=steps,
        train_sampling_strategy="sequential",
        dataset_kwargs={"skip_prepare_dataset": True},  # the rows have the tokens that sampling would give
        router_aux_loss_coef=0.0,
        **batch_options(recipe, len(job.prompts) // steps // distributed.world_size()),
        **options,
    )
    fit_to_machine(config, recipe)
    trainer: Any = SFTTrainer(
        model=model,
        args=config,
        train_dataset=dataset,
        processing_class=load_format(recipe.model).tokenizer,
        data_collator=lambda rows: laid_out(rows, passes.can_be_trees(trainer)),
    )
    if trainer.is_fsdp_enabled:
        fsdp.reduce_in_fp32(trainer, recipe)
    if fsdp.loads_once(recipe):
        fsdp.shard_from_first_rank(trainer, recipe, job)
    return trainer


def laid_out(rows: Sequence[dict[str, list[int]]], as_tree: bool) -> dict[str, torch.Tensor]:
    """Return the model's inputs for one backward pass. A tree computes the prompts' format examples only once."""
    prompts, completions = ([torch.tensor(row[name]) for row in rows] for name in ("prompt_ids", "completion_ids"))
    padded = torch.cat([pad(prompts, -1, "left"), pad(completions, -1)], dim=1)
    given = padded.clamp(min=0), padded >= 0, max(map(len, completions))
    # The loss would count a token that two completions share only once.
    tree = passes.as_tree(*given, share_completions=False) if as_tree else None
    layout = tree or passes.side_by_side(*given)
    is_result = pad([torch.tensor(row["env_mask"]) for row in rows], 1) == 0
    inputs, labels = layout.inputs, layout.inputs["shift_labels"]
    inputs["shift_labels"] = labels.flatten().index_fill(0, layout.slots[is_result], passes.NO_LABEL).view(labels.shape)
    # The trainer counts a step's tokens only if there are `labels`, and then goes by `shift_labels`.
    return {"attention_mask": torch.ones_like(inputs["input_ids"]), "labels": inputs["shift_labels"], **inputs}
