"""Keeps one copy of the weights in main memory for full fine-tuning under FSDP2, however many ranks there are.

Left to itself, TRL loads the policy and the KL reference on every rank, and shards the reference as a single unit,
which each GPU then gathers whole.
"""

import os
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from accelerate.utils import fsdp2_prepare_model
from torch.distributed.fsdp import MixedPrecisionPolicy
from transformers import AutoConfig, AutoModelForCausalLM
from trl.trainer import add_fused_lm_head
from trl.trainer.utils import disable_dropout_in_model

from diagevo.models.loading import compute_dtype, load_model, unsharded
from diagevo.models.processes import distributed
from diagevo.recipe.schema import Recipe
from diagevo.training.job import Training


def loads_once(recipe: Recipe) -> bool:
    return distributed.launched_sharding() == "FSDP" and os.environ.get("FSDP_VERSION") == "2" and recipe.lora is None


def load_on_first_rank(recipe: Recipe, start: Path | None, dtype: torch.dtype) -> Any:
    """Load the weights on rank 0. The other ranks get an empty model, and receive their parts when it is sharded."""
    if distributed.rank() == 0:
        with unsharded():
            return load_model(recipe.model, start, dtype)
    name, revision = (str(start), None) if start else (recipe.model.name, recipe.model.revision)
    config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    with init_empty_weights(include_buffers=False):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.tie_weights()
    return model


def reduce_in_fp32(trainer: Any, recipe: Recipe) -> None:
    """Sum the ranks' gradients in fp32, where accelerate would use bf16."""
    plugin = trainer.accelerator.state.fsdp_plugin
    if plugin.fsdp_version == 2:
        plugin.mixed_precision_policy = MixedPrecisionPolicy(compute_dtype(recipe.runtime), torch.float32)


def shard_from_first_rank(trainer: Any, recipe: Recipe, job: Training) -> None:
    """Shard from rank 0 and add the KL reference. The trainer must be made without a KL term, so it loads none."""
    trainer.accelerator.state.fsdp_plugin.cpu_ram_efficient_loading = True
    if beta := job.role.trl.get("beta", job.role.kl_beta):
        # FSDP computes the policy in this precision too, so the two agree before the first step.
        reference = load_on_first_rank(recipe, job.start, compute_dtype(recipe.runtime)).requires_grad_(False)
        disable_dropout_in_model(reference)
        add_fused_lm_head(reference, temperature=job.role.temperature)
        trainer.ref_model = fsdp2_prepare_model(trainer.accelerator, reference).eval()
        trainer.beta = trainer.args.beta = beta
