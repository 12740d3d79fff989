"""Trains one role for one round with TRL's `GRPOTrainer`."""

import math
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import GRPOConfig
from trl.models import unwrap_model_for_generation

from diagevo.backends.grpo_config import grpo_options
from diagevo.backends.models import compute_dtype, load_format, load_model
from diagevo.backends.packed_trainer import PackedGRPOTrainer
from diagevo.backends.prompt_format import PromptFormat
from diagevo.backends.sampler import TransformersSampler
from diagevo.errors import DiagevoError, InputError
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.recipe import Recipe, Role
from diagevo.report.console import progress

_KEPT_METRICS = {
    "loss": "loss",
    "grad_norm": "grad_norm",
    "reward": "reward",
    "reward_std": "reward_std",
    "frac_reward_zero_std": "no_spread_ratio",
    "kl": "kl",
    "entropy": "entropy",
    "completions/mean_length": "mean_completion_tokens",
    "truncated_ratio": "truncated_ratio",
    "malformed_ratio": "malformed_ratio",
}


@dataclass(frozen=True)
class Training:
    label: str
    role: Role
    start: Path | None  # the previous round's checkpoint, which is also the KL reference; None for the base model
    prompts: Sequence[Prompt]  # in order, the same number for every update
    columns: Mapping[str, Sequence[Any]]  # a value for each prompt, handed to `reward`
    updates: int
    reward: Callable[..., list[float]]
    seed: int
    usage: Usage
    log_dir: Path


def train(recipe: Recipe, job: Training, destination: Path) -> list[dict[str, float]]:
    """Save the trained model in `destination` and return each update's metrics."""
    prompt_format = load_format(recipe.model)
    with tempfile.TemporaryDirectory() as scratch, progress(job.label, job.updates, "update") as bar:
        monitor = _Monitor(job.label, bar)
        trainer = _trainer(recipe, job, prompt_format, str(job.log_dir) if recipe.report_to else scratch)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(monitor)
        try:
            trainer.train()
        finally:
            if "wandb" in recipe.report_to:
                import_module("wandb").finish()  # or the next stage would log into this run, from step 1 again
    if len(monitor.updates) != job.updates:
        raise DiagevoError(f"{job.label} made {len(monitor.updates)} of {job.updates} updates.")
    model = trainer.accelerator.unwrap_model(trainer.model)
    # TRL keeps the KL reference of an adapter as a second adapter, which is not ours to save.
    model.save_pretrained(destination, **({"selected_adapters": ["default"]} if recipe.lora else {}))
    prompt_format.tokenizer.save_pretrained(destination)
    return monitor.updates


def _trainer(recipe: Recipe, job: Training, prompt_format: PromptFormat, output_dir: str) -> Any:
    options = grpo_options(
        recipe, job.role, updates=job.updates, prompts_per_update=len(job.prompts) // job.updates, seed=job.seed
    )
    model, init_kwargs = _policy(recipe, job)
    config = GRPOConfig(output_dir=output_dir, run_name=job.label, model_init_kwargs=init_kwargs, **options)
    config._n_gpu = min(config.n_gpu, 1)  # one process drives one GPU; TRL refuses DataParallel
    texts = [prompt_format.text(prompt) for prompt in job.prompts]

    def reward(completions: object, reply: list[str], cut_off: list[bool], **columns: Any) -> list[float]:
        # `reply` is the completion as every other stage reads it: with the prefill, and cut at its stop.
        columns["log_metric"]("truncated_ratio", sum(cut_off) / len(cut_off))
        return job.reward(completions=reply, **columns)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*rollout_func.*experimental")  # TRL's version is bounded
        return PackedGRPOTrainer(
            model=model,
            args=config,
            reward_funcs=reward,
            train_dataset=Dataset.from_dict({"prompt": texts, **job.columns}),
            processing_class=prompt_format.tokenizer,
            rollout_func=_Rollouts(recipe, job, prompt_format, dict(zip(texts, job.prompts, strict=True))),
        )


def _policy(recipe: Recipe, job: Training) -> tuple[Any, dict[str, Any] | None]:
    """The model to train, or its name with the arguments that TRL loads it and its reference with."""
    if recipe.lora is None:
        # fp32 weights even when computing in bf16, whose rounding would erase a step of 1e-6.
        revision = None if job.start else recipe.model.revision
        init_kwargs = {"dtype": "float32", "revision": revision, "use_safetensors": True, "device_map": None}
        return str(job.start or recipe.model.name), init_kwargs
    model = load_model(recipe.model, job.start, compute_dtype(recipe.runtime), trainable=True)
    if job.start:
        return model, None
    set_seed(job.seed)  # the adapter's first weights are random
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=recipe.lora.rank,
        lora_alpha=recipe.lora.alpha,
        lora_dropout=0.0,
        target_modules=recipe.lora.target_modules,
    )
    try:
        return get_peft_model(model, lora, revision=recipe.model.revision), None
    except ValueError as error:
        raise InputError(f"lora.target_modules does not fit {recipe.model.name}: {error}") from error


@dataclass
class _Rollouts:
    """TRL's `rollout_func`, so that training sees the same tokens, stops and distribution as voting does."""

    recipe: Recipe
    job: Training
    prompt_format: PromptFormat
    prompt_of: Mapping[str, Prompt]

    def __call__(self, texts: list[str], trainer: Any) -> dict[str, Any]:
        unwrapped = unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator)
        with unwrapped as model, torch.no_grad(), trainer.accelerator.autocast():
            sampler = TransformersSampler(
                model.eval(),
                self.prompt_format,
                seed=self.job.seed + trainer.state.global_step,
                batch_size=self.recipe.runtime.completions_per_sampling_batch,
                usage=self.job.usage,
                label="rollouts",
            )
            results = sampler.roll_out([self.prompt_of[text] for text in texts], self.job.role.sampling)
            model.train()
        if too_long := [len(row.prompt) for _, row in results if row.finish == "prompt_too_long"]:
            raise InputError(
                f"{self.job.label}: a prompt of {max(too_long)} tokens fills the context of {self.recipe.model.name}. "
                "Shorten the prompts, or show fewer examples."
            )
        return {
            "prompt_ids": [list(row.prompt) for _, row in results],
            "completion_ids": [row.tokens for _, row in results],
            "logprobs": None,  # only needed to correct for an engine other than the policy itself
            "reply": [completion.text for completion, _ in results],
            "cut_off": [completion.finish == "length" for completion, _ in results],
        }


class _Monitor(TrainerCallback):
    def __init__(self, label: str, bar: Any) -> None:
        self.updates: list[dict[str, float]] = []
        self._label, self._bar = label, bar

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" not in logs:  # the closing summary
            return
        metrics = {ours: float(logs[theirs]) for theirs, ours in _KEPT_METRICS.items() if logs.get(theirs) is not None}
        if not all(math.isfinite(metrics.get(name, math.nan)) for name in ("loss", "grad_norm")):
            raise DiagevoError(
                f"{self._label}: the loss or its gradient is not finite at update {state.global_step}, "
                "so the model was not saved. Lower the learning_rate, or set runtime.precision to fp32."
            )
        self.updates.append(metrics)
        self._bar.set_postfix(reward=f"{metrics['reward']:.2f}", refresh=False)
        self._bar.update()
