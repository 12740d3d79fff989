"""A lighteval model on our samplers. Unlike lighteval's own, it follows each task's protocol and loads adapters."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from lighteval.models.abstract_model import LightevalModel, ModelConfig
from lighteval.models.model_output import ModelResponse
from lighteval.tasks.prompt_manager import PromptManager
from safetensors import SafetensorError

from diagevo.base.errors import InputError
from diagevo.evaluation.checkpoints import Checkpoint
from diagevo.evaluation.task_configs import is_ours, question_of
from diagevo.method.protocols import Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler
from diagevo.models.loading import device, load_format, quiet_loading
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.vllm.use import VllmUse, is_cpu_build, vllm_obstacle
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import task_of
from diagevo.tasks.task import Task


class _LightevalFormat(PromptFormat):
    """As lighteval's own back ends do, gives a model without a chat template the bare text."""

    def text(self, prompt: Prompt) -> str:
        return super().text(prompt) if self.is_chat else "\n\n".join(turn["content"] for turn in prompt.messages)


class SamplerModel(LightevalModel):
    """vLLM runs `engines` servers side by side, or else one on each GPU."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        recipe: Recipe,
        label: str,
        engines: int | None = None,
        log_dir: Path | None = None,
    ) -> None:
        self.config = ModelConfig(model_name=label)
        self._cache = SimpleNamespace(_init_registry=lambda _: None)  # the pipeline expects one
        self._recipe, self._label = recipe, label
        self._asks_as_solver = recipe.evaluation.prompts == "solver"
        quiet_loading()
        try:
            self._sampler = self._load(checkpoint, engines, log_dir)
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(f"{label} cannot be loaded: {error}") from error

    @cached_property
    def task(self) -> Task:
        return task_of(self._recipe)

    def _load(self, checkpoint: Checkpoint, engines: int | None, log_dir: Path | None) -> Any:
        recipe, adapter, template = self._recipe, checkpoint.adapter, self._recipe.model
        weights = template.model_copy(update={"name": checkpoint.name, "revision": checkpoint.revision})
        has_tokenizer = adapter and (adapter / "tokenizer_config.json").exists()
        words = template.model_copy(update={"name": str(adapter), "revision": None}) if has_tokenizer else weights
        prompt_format = load_format(words)
        if not self._asks_as_solver and template.prompt_format != "plain":
            prompt_format = _LightevalFormat(prompt_format.tokenizer, words)
        vllm = None
        if recipe.evaluation.backend == "vllm":
            if obstacle := vllm_obstacle(device(recipe.runtime)):
                raise InputError(f"the vllm back end cannot be used: {obstacle}.")
            rank = json.loads((adapter / "adapter_config.json").read_bytes())["r"] if adapter else None
            engines = engines or (1 if is_cpu_build() else torch.cuda.device_count())
            vllm = VllmUse(lora_rank=rank, engines=engines, log_dir=log_dir)
        return load_sampler(
            weights, adapter, recipe.runtime, seed=0, usage=Usage(), label="", prompt_format=prompt_format, vllm=vllm
        )

    def greedy_until(self, docs: Sequence[Any]) -> list[Any]:
        """Generate responses, greedily or not. The docs of a task are adjacent."""
        return [
            response for _, task in groupby(docs, lambda doc: doc.task_name) for response in self._answer(list(task))
        ]

    def _answer(self, docs: Sequence[Any]) -> list[Any]:
        first = docs[0]
        if not is_ours(first):
            raise InputError(f"{first.task_name} is not one of diagevo's tasks. Run it without --custom-tasks.")
        stop = tuple(self._recipe.solver.stop) if self._asks_as_solver else ()
        sampling = Sampling(first.generation_size, first.specific["temperature"], first.specific["top_p"], stop)
        prompts = [self._prompt(doc) for doc in docs]
        # A task's responses must not depend on the tasks before it.
        self._sampler.restart(self._recipe.seed, f"{self._label} {first.task_name.partition(':')[2].partition('|')[0]}")
        responses = []
        for doc, prompt, completions in zip(
            docs, prompts, self._sampler.sample(prompts, sampling, first.num_samples), strict=True
        ):
            doc.specific["finishes"] = [completion.finish for completion in completions]
            texts = [completion.text for completion in completions]
            responses.append(ModelResponse(input=self._sampler.format.text(prompt), text=texts))
        return responses

    def _prompt(self, doc: Any) -> Prompt:
        if self._asks_as_solver:
            return self.task.training_prompt(question_of(doc).problem)
        return Prompt(PromptManager().prepare_prompt_api(doc))

    @property
    def tokenizer(self) -> Any:
        return self._sampler.format.tokenizer

    @property
    def add_special_tokens(self) -> bool:
        return not self._sampler.format.is_chat

    @property
    def max_length(self) -> int:
        return int(self.tokenizer.model_max_length)

    def loglikelihood(self, docs: Sequence[Any]) -> list[Any]:
        raise InputError("This model only generates. Run other tasks without --custom-tasks.")

    loglikelihood_rolling = loglikelihood
