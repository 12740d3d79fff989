"""What a stage is given: the recipe, its round, its seeds and a folder to write in."""

import hashlib
import random
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from diagevo.backends.models import load_sampler
from diagevo.backends.sampler import TransformersSampler
from diagevo.method.memory import Memory
from diagevo.method.records import Usage
from diagevo.recipe import LanguageModel, Recipe
from diagevo.store.memory_file import read_memory
from diagevo.store.run_directory import MEMORY, RunDirectory, round_name


@dataclass
class Context:
    recipe: Recipe
    run: RunDirectory
    round: int
    stage: str
    output: Path
    usage: Usage = field(default_factory=Usage)
    warnings: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"round {self.round} {self.stage}"

    @property
    def log_dir(self) -> Path:
        return self.run.root / "logs" / round_name(self.round) / self.stage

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

    def sampler(self, role: str, settings: LanguageModel, checkpoint: Path | None = None) -> TransformersSampler:
        label = f"{self.label}: {role}"
        return load_sampler(
            settings, checkpoint, self.recipe.runtime, seed=self.seed(role), usage=self.usage, label=label
        )
