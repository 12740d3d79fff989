"""What a stage is given: the recipe, its round, its seeds and a folder to write in."""

import hashlib
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from diagevo.method.memory import Memory
from diagevo.method.protocols import Sampler
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler
from diagevo.models.loading import device
from diagevo.models.sampler import ModelSampler
from diagevo.models.sharded_sampler import ShardedSampler
from diagevo.models.vllm.use import VllmUse, vllm_use
from diagevo.recipe.schema import LanguageModel, Recipe
from diagevo.store.journal import JournaledSampler, chunk_size
from diagevo.store.memory_file import read_memory
from diagevo.store.run_directory import MEMORY, RunDirectory, round_name
from diagevo.store.unfinished import Unfinished


@dataclass
class Context:
    recipe: Recipe
    run: RunDirectory
    round: int
    stage: str
    output: Path
    unfinished: Unfinished
    vllm_reloads: bool = False  # whether vLLM was proven to take new weights while it runs
    usage: Usage = field(default_factory=Usage)
    warnings: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"round {self.round} {self.stage}"

    @property
    def log_dir(self) -> Path:
        return self.run.logs / round_name(self.round) / self.stage

    def current(self, name: str) -> Path:
        return self.run.path(self.round, name)

    def previous(self, name: str) -> Path | None:
        exists = self.round > 1 or (name == MEMORY and self.recipe.start.memory is not None)
        return self.run.path(self.round - 1, name) if exists else None

    @cached_property
    def memory(self) -> Memory:
        """The memory that this round starts with."""
        path = self.previous(MEMORY)
        return read_memory(path) if path else Memory()

    def seed(self, purpose: str) -> int:
        """Depends on nothing that ran before, so a resumed run draws what an unbroken one does."""
        digest = hashlib.sha256(f"{self.recipe.seed} {self.label} {purpose}".encode()).digest()
        return int.from_bytes(digest[:4]) >> 1  # NumPy's global seed must stay under 2**32 when a step is added

    def rng(self, purpose: str) -> random.Random:
        return random.Random(self.seed(purpose))

    @property
    def is_training(self) -> bool:
        """Training stages run on every rank. The others run on the leader."""
        return self.stage.startswith("train_")

    def vllm(self, is_trained_model: bool = True) -> VllmUse | None:
        runtime, rank = self.recipe.runtime, self.recipe.lora.rank if self.recipe.lora and is_trained_model else None
        use = VllmUse(lora_rank=rank, beside_trainer=self.is_training, reloads=self.vllm_reloads, log_dir=self.run.logs)
        return vllm_use(runtime, device(runtime), use, is_trained_model)

    @property
    def backend(self) -> str:
        if self.stage == "diagnose" and self.recipe.diagnostician.endpoint:
            return "endpoint"
        return "vllm" if self.vllm(is_trained_model=self.stage != "diagnose") else "transformers"

    def _loader(self, role: str, settings: LanguageModel, checkpoint: Path | None) -> Callable[[], ModelSampler]:
        options: dict[str, Any] = {"seed": self.seed(role), "usage": self.usage, "label": f"{self.label}: {role}"}
        vllm = self.vllm(is_trained_model=settings is self.recipe.model)
        return partial(load_sampler, settings, checkpoint, self.recipe.runtime, vllm=vllm, **options)

    def own_sampler(self, role: str, settings: LanguageModel, checkpoint: Path | None = None) -> ModelSampler:
        """On this rank alone."""
        return self._loader(role, settings, checkpoint)()

    def sampler(self, role: str, settings: LanguageModel, checkpoint: Path | None = None) -> JournaledSampler:
        """For the leader, outside training. What it samples survives a kill."""
        runtime, is_trained_model = self.recipe.runtime, settings is self.recipe.model
        sampler: Sampler
        if runtime.vllm.url and is_trained_model:
            sampler = self.own_sampler(role, settings, checkpoint)  # the server spreads the work
        else:
            loader = self._loader(role, settings, checkpoint)
            sampler = ShardedSampler(role, loader, seed=self.seed(role), usage=self.usage)
        return self.journaled(role, settings, sampler, chunk_size(runtime, bool(self.vllm(is_trained_model))))

    def journaled(self, role: str, settings: LanguageModel, sampler: Sampler, chunk_size: int) -> JournaledSampler:
        model = role, settings.model_dump(include=set(LanguageModel.model_fields))
        label = f"{self.label}: {role}"
        return JournaledSampler(sampler, self.usage, self.unfinished, model, self.seed(role), chunk_size, label)
