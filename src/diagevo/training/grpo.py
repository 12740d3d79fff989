"""Trains one role for one round with TRL's `GRPOTrainer`."""

import shutil
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from datasets import Dataset
from trl import GRPOConfig

from diagevo.base.errors import InputError
from diagevo.models.loading import load_format
from diagevo.models.processes import distributed
from diagevo.models.vllm.use import VllmUse
from diagevo.recipe.schema import Recipe
from diagevo.training import fsdp
from diagevo.training.importance_sampling import CorrectedGRPOTrainer
from diagevo.training.job import Training
from diagevo.training.options import grpo_options
from diagevo.training.rollouts import Rollouts
from diagevo.training.trainer import fit_to_machine, policy, run_trainer


def train(recipe: Recipe, job: Training, destination: Path, vllm: VllmUse | None = None) -> list[dict[str, float]]:
    """Save the trained model in `destination` and return each update's metrics. All ranks call this."""
    prompt_format, exports = load_format(recipe.model), destination.with_name("rollout-weights")
    texts = [prompt_format.text(prompt) for prompt in job.prompts]
    rollouts = Rollouts(recipe, job, prompt_format, dict(zip(texts, job.prompts, strict=True)), vllm, exports)
    columns = {"prompt": texts, **job.columns}
    updates = run_trainer(recipe, job, columns, partial(_trainer, recipe, job, rollouts), destination)
    if distributed.rank() == 0:
        shutil.rmtree(exports, ignore_errors=True)
    return updates


def _trainer(recipe: Recipe, job: Training, rollouts: Rollouts, dataset: Dataset, output_dir: str) -> Any:
    options = grpo_options(
        recipe, job.role, updates=job.updates, prompts_per_update=len(job.prompts) // job.updates, seed=job.seed
    )
    model, init_kwargs = policy(recipe, job)
    options |= {"beta": 0.0} if fsdp.loads_once(recipe) else {}  # it gets its reference below
    try:
        config = GRPOConfig(output_dir=output_dir, model_init_kwargs=init_kwargs, **{"run_name": job.label, **options})
    except (TypeError, ValueError) as error:
        if not job.role.trl:
            raise
        raise InputError(f"{job.label}: TRL refuses the options {job.role.trl}: {error}") from None
    fit_to_machine(config, recipe)

    def reward(completions: object, reply: list[str], cut_off: list[bool], **columns: Any) -> list[float]:
        # `reply` is the completion as every other stage reads it: with the prefill, and cut at its stop.
        columns["log_metric"]("truncated_ratio", sum(cut_off) / len(cut_off))
        assert job.reward
        return job.reward(completions=reply, updates_done=job.updates_done(columns["trainer_state"]), **columns)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*rollout_func.*experimental")  # TRL's version is bounded
        trainer = CorrectedGRPOTrainer(
            model=model,
            args=config,
            reward_funcs=reward,
            train_dataset=dataset,
            processing_class=rollouts.prompt_format.tokenizer,
            rollout_func=rollouts,
        )
    if trainer.is_fsdp_enabled:
        fsdp.reduce_in_fp32(trainer, recipe)
    if fsdp.loads_once(recipe):
        fsdp.shard_from_first_rank(trainer, recipe, job)
    return trainer
