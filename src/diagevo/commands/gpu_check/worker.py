"""Checks one part in a child process, so that its peak memory is its own, and defines its job and result."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from pydantic import BaseModel

from diagevo.base.errors import explained
from diagevo.models.sizes import KNOWN_SHAPES, Shape
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.schema import Recipe

_TINY = Shape(layers=2, width=64, mlp_width=128, query_width=64, key_width=32, vocabulary=512, context=512)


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

    @property
    def shape(self) -> Shape:
        return _TINY if self.model == "tiny" else KNOWN_SHAPES[self.model]

    def recipe(self) -> Recipe:
        """Return a recipe of two small updates. Random weights never end a completion, so each reaches its limit."""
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
        """Return the number of completions in a part that only samples."""
        return 8 if self.tiny else 256 if self.on_vllm else 64


class Result(BaseModel):
    note: str = ""
    missing: str | None = None  # the library without which it could not run
    sampled_per_second: float | None = None
    trained_per_second: float | None = None
    peak_bytes: float = 0
    reloads: bool = False


def main(job_json: bytes) -> None:
    job = Job.model_validate_json(job_json)
    try:
        from diagevo.commands.gpu_check.parts import check  # here, so that a missing library is caught

        with explained(job.part, "train_solver", job.folder), _measuring() as peak:
            result = check(job)
        result.peak_bytes = peak[0]
    except ModuleNotFoundError as error:
        result = Result(missing=(error.name or str(error)).partition(".")[0])
    job.result_file.write_text(result.model_dump_json())


@contextmanager
def _measuring() -> Iterator[list[float]]:
    """Track the peak memory of this process and vLLM together. On a GPU, that of other programs counts too."""
    peak, finished = [0.0], threading.Event()

    def watch() -> None:
        while not finished.wait(0.1):
            peak[0] = max(peak[0], _in_use())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        finished.set()
        peak[0] = max(peak[0], _in_use())


def _in_use() -> float:
    if torch.cuda.is_available():
        free, total = torch.cuda.mem_get_info()
        return total - free
    used = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            used += process.memory_info().rss
    return used
