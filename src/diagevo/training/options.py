"""Chooses each of TRL's options. Its defaults are DAPO's and change between releases; the paper uses plain GRPO."""

import json
import os
from dataclasses import fields
from typing import Any, get_type_hints

import torch
from peft import LoraConfig
from pydantic import TypeAdapter, ValidationError
from trl import GRPOConfig

from diagevo.base.errors import InputError
from diagevo.models.loading import compute_dtype, device
from diagevo.models.processes import distributed
from diagevo.recipe.misspellings import is_misspelling
from diagevo.recipe.schema import Recipe, Role, Runtime


def grpo_options(recipe: Recipe, role: Role, *, updates: int, prompts_per_update: int, seed: int) -> dict[str, Any]:
    # TRL's batch sizes count one rank's completions, and the parts of a batch must be equal.
    completions = prompts_per_update * role.completions_per_prompt // distributed.world_size()
    batches = batch_options(recipe, completions // role.optimizer_steps_per_update)
    options = {
        # Every update samples a fresh batch, and each of its optimizer steps takes an equal part of that.
        "max_steps": updates * role.optimizer_steps_per_update,
        "num_generations": role.completions_per_prompt,
        **batches,
        "steps_per_generation": completions // batches["per_device_train_batch_size"],
        "num_iterations": 1,
        # The objective.
        "loss_type": role.loss_type,
        "beta": role.kl_beta,
        "use_bias_correction_kl": False,
        "epsilon": role.clip_low,
        "epsilon_high": role.clip_high,
        "delta": None,
        "scale_rewards": "group",
        "multi_objective_aggregation": "sum_then_normalize",
        "importance_sampling_level": "token",
        "mask_truncated_completions": False,  # a cut-off response is a failure, and is punished as one
        "off_policy_mask_threshold": None,
        "top_entropy_quantile": 1.0,
        "entropy_coef": 0.0,
        "use_adaptive_entropy": False,
        "router_aux_loss_coef": 0.0,
        "sync_ref_model": False,
        "cast_lm_head_to_fp32": False,
        "log_completions": False,
        # Dropout makes the policy differ from its reference before any update, so it is on only where it is asked for.
        "disable_dropout": not (recipe.lora and recipe.lora.peft.get("lora_dropout")),
        # Sampling. The rollouts come from our sampler; TRL scales its log-probabilities by the temperature.
        "max_completion_length": role.max_completion_tokens,
        "temperature": role.temperature,
        "top_p": role.top_p,
        "top_k": 0,
        "min_p": None,
        "repetition_penalty": 1.0,
        "use_vllm": False,  # `rollouts` says why
        "use_transformers_continuous_batching": False,
        "vllm_importance_sampling_correction": role.importance_cap is not None,
        "vllm_importance_sampling_mode": "token_truncate",
        "vllm_importance_sampling_clip_min": None,
        "vllm_importance_sampling_clip_max": role.importance_cap or 1.0,
    }
    return options | shared_options(recipe, role, seed) | role.trl


def batch_options(recipe: Recipe, per_step: int) -> dict[str, Any]:
    """Split one rank's rows of an optimizer step into equal backward passes."""
    most = min(recipe.runtime.completions_per_backward_pass, per_step)
    per_pass = max(size for size in range(1, most + 1) if per_step % size == 0)
    return {"per_device_train_batch_size": per_pass, "gradient_accumulation_steps": per_step // per_pass}


def shared_options(recipe: Recipe, role: Role, seed: int) -> dict[str, Any]:
    """Return the options that GRPO and the supervised step have in common."""
    return {
        "shuffle_dataset": False,  # the stages shuffle, so that each knows which prompts are used
        "remove_unused_columns": False,
        # The optimizer.
        "optim": "adamw_torch_fused",
        "learning_rate": role.learning_rate,
        "lr_scheduler_type": "constant",
        "warmup_steps": 0,
        "weight_decay": role.weight_decay,
        "adam_beta1": 0.9,
        "adam_beta2": 0.999,
        "adam_epsilon": 1e-8,
        "max_grad_norm": role.max_grad_norm,
        # The machine.
        "seed": seed,
        "use_cpu": device(recipe.runtime) == "cpu",
        "bf16": compute_dtype(recipe.runtime) == torch.bfloat16
        and os.environ.get("ACCELERATE_USE_DEEPSPEED") != "true",
        "fp16": False,
        "gradient_checkpointing": recipe.runtime.activation_checkpointing,
        # Between two reductions, FSDP would hold the whole model's gradients on every GPU. Its shards are in fp32.
        "accelerator_config": {
            "gradient_accumulation_kwargs": {"sync_each_batch": distributed.launched_sharding() == "FSDP"}
        },
        "ddp_find_unused_parameters": False,
        "ddp_timeout": int(distributed.TIMEOUT.total_seconds()),
        "dataloader_pin_memory": False,
        "use_cache": True,  # the trainer writes this into the config that is saved with the model
        "trust_remote_code": False,
        # Records. The trainer's own checkpoints hold pickles.
        "save_strategy": "no",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": list(recipe.report_to),
    }


def keep_deepspeed_weights_in_fp32(config: dict[str, Any], runtime: Runtime) -> None:
    """DeepSpeed's own bf16 mode stores and saves bf16 weights, which would round a whole round's training away."""
    config["bf16"], config["fp16"] = {"enabled": False}, {"enabled": False}
    config["torch_autocast"] = {"enabled": compute_dtype(runtime) == torch.bfloat16, "dtype": "bfloat16"}
    config["data_types"], config["communication_data_type"] = {"grad_accum_dtype": "fp32"}, "fp32"
    config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = True


def check_passed_options(recipe: Recipe) -> None:
    """Check the names and types of what the recipe passes on. The solver's would otherwise fail hours into a run."""
    passed = [(f"{name}.trl", GRPOConfig, getattr(recipe, name).trl) for name in ("challenger", "solver")]
    for key, config, options in [*passed, ("lora.peft", LoraConfig, recipe.lora.peft if recipe.lora else {})]:
        known = [each.name for each in fields(config) if each.init]
        for name, value in options.items():
            if name not in known:
                hint = "".join(f" Did you mean {near}?" for near in known if is_misspelling(name, near))
                raise InputError(f"{key}.{name}: {config.__name__} has no such option.{hint}")
            kind = get_type_hints(config)[name]
            try:
                TypeAdapter(kind).validate_json(json.dumps(value), strict=True)
            except ValidationError as error:
                raise InputError(f"{key}.{name} = {value!r}: {error.errors()[0]['msg']}.") from None
