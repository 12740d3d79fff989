"""Implements TRL's `rollout_func`, so that training sees the same tokens, stops and distribution as voting does.

TRL's own vLLM engine would not do. It belongs to one trainer and holds that trainer's weights, so it would start again
for each training stage, and could not serve the frozen solver between two rollouts. It also has no seed for each
completion, and merges an adapter into the weights, where bf16 rounds small steps away.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from trl.models import unwrap_model_for_generation

from diagevo.base.errors import InputError
from diagevo.method.protocols import Prompt, seed_from
from diagevo.models.hosting import load_sampler
from diagevo.models.loading import compute_dtype
from diagevo.models.local.engine import TransformersEngine
from diagevo.models.processes import distributed
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.sampler import ModelSampler
from diagevo.models.vllm.use import VllmUse
from diagevo.recipe.schema import Recipe
from diagevo.training.exports import exported
from diagevo.training.job import Training, is_sharded


@dataclass
class Rollouts:
    recipe: Recipe
    job: Training
    prompt_format: PromptFormat
    prompt_of: Mapping[str, Prompt]
    vllm: VllmUse | None
    exports: Path  # on the file system that all ranks share

    def __call__(self, texts: list[str], trainer: Any) -> dict[str, Any]:
        # Prompts are seeded by their place in the global batch, so that the number of ranks changes no result.
        done, first = self.job.updates_done(trainer.state), distributed.rank() * len(texts)
        prompts = [
            replace(self.prompt_of[text], seed=seed_from(self.job.seed, done, place))
            for place, text in enumerate(texts, first)
        ]
        # A sharded model needs all ranks for every token, but their rows end at different times.
        policy = self._exported if self.vllm or is_sharded(trainer) else self._in_place
        with policy(trainer) as sampler:
            results = sampler.roll_out(prompts, self.job.role.sampling, log_probs=bool(self.vllm))
        if too_long := [len(row.prompt) for _, row in results if row.finish == "prompt_too_long"]:
            raise InputError(
                f"{self.job.label}: a prompt of {max(too_long)} tokens fills the context of {self.recipe.model.name}. "
                "Shorten the prompts, or show fewer examples."
            )
        return {
            "prompt_ids": [list(row.prompt) for _, row in results],
            "completion_ids": [row.tokens for _, row in results],
            # Our own sampler runs the trainer's code, so only vLLM has a gap to correct for.
            "logprobs": [row.log_probs for _, row in results] if self.vllm else None,
            # Other turns are read as context, and get no loss, KL term or importance weight.
            "env_mask": [[int(place not in row.inserted) for place in range(len(row.tokens))] for _, row in results],
            "reply": [completion.text for completion, _ in results],
            "cut_off": [completion.finish == "length" for completion, _ in results],
        }

    @contextmanager
    def _in_place(self, trainer: Any) -> Iterator[ModelSampler]:
        unwrapped = unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator)
        with unwrapped as model, torch.no_grad(), trainer.accelerator.autocast():
            engine = TransformersEngine(
                model.eval(), self.prompt_format, self.recipe.runtime.completions_per_sampling_batch
            )
            yield ModelSampler(engine, self.prompt_format, seed=0, usage=self.job.usage, label="rollouts")
            model.train()

    @contextmanager
    def _exported(self, trainer: Any) -> Iterator[ModelSampler]:
        """Sample from a saved copy of the weights. An update takes minutes, and this suits any sharding."""
        runtime, done = self.recipe.runtime, self.job.updates_done(trainer.state)
        dtype, on_disk = None if self.recipe.lora else compute_dtype(runtime), self.exports / f"update-{done}"
        needs_file = bool(self.vllm and self.vllm.on_users_server)
        with exported(trainer, dtype, on_disk, needs_file) if done else nullcontext(self.job.start) as checkpoint:
            options: dict[str, Any] = {"usage": self.job.usage, "prompt_format": self.prompt_format, "vllm": self.vllm}
            sampler = load_sampler(self.recipe.model, checkpoint, runtime, seed=0, label="rollouts", **options)
            sampler.engine.prepare()
            yield sampler
