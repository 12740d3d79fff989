"""What the process that checks one part is told, and what it reports."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from diagevo.recipe.reading import load_recipe
from diagevo.recipe.schema import Recipe


class Job(BaseModel):
    part: str
    folder: Path  # has a subfolder for each model
    tiny: bool
    model: str
    on_vllm: bool
    reloads: bool  # whether the hand-over was proven

    @property
    def result_file(self) -> Path:
        return self.folder / f"{self.part}.json"

    def recipe(self) -> Recipe:
        """Two small updates. Random weights never end a completion, so each is as long as its limit."""
        role: dict[str, Any] = {"max_updates": 2, "prompts_per_update": 2 if self.tiny else 4}
        role |= {"completions_per_prompt": 4 if self.tiny else 8, "learning_rate": 1e-5}
        # Compiling takes vLLM a minute or more, and only matters where its speed is measured.
        arguments = [] if self.part == "vllm" else ["--enforce-eager"]
        settings = {
            "model": {"name": str(self.folder / self.model)},
            "challenger": role | {"max_completion_tokens": 8 if self.tiny else 64, "stop": []},
            "solver": role | {"max_completion_tokens": 8 if self.tiny else 1024 if self.on_vllm else 256},
            "voting": {"responses_per_question": 2},
            "runtime": {"backend": "vllm" if self.on_vllm else "transformers", "vllm": {"arguments": arguments}},
        }
        changes = {
            "lora": ["lora.rank=16", "runtime.vllm.training_memory_share=0.55"],
            "resuming": ["solver.max_completion_tokens=8", "solver.optimizer_steps_per_update=2"],
        }
        return load_recipe(settings, changes.get(self.part, []))

    @property
    def rows(self) -> int:
        """Of a part that only samples."""
        return 8 if self.tiny else 256 if self.on_vllm else 64


class Result(BaseModel):
    note: str = ""
    missing: str | None = None  # the library without which it could not run
    sampled_per_second: float | None = None
    trained_per_second: float | None = None
    peak_bytes: float = 0
    reloads: bool = False
