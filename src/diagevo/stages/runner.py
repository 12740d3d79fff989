"""Runs one stage: checks its inputs, gives it a partial folder, commits what it wrote, and updates the metrics."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from diagevo.errors import InputError
from diagevo.method.grading.sandbox import abandoned_comparisons
from diagevo.recipe import Recipe
from diagevo.recipe_file import dump_recipe
from diagevo.report.console import say, warn
from diagevo.report.summary import duration
from diagevo.stages.catalog import STAGES, Stage
from diagevo.stages.resume import completed_steps, settings_of, steps, verified_inputs
from diagevo.store.files import write_json, write_text
from diagevo.store.run_directory import METRICS, RECIPE, RunDirectory

_LIBRARIES = ("diagevo", "torch", "transformers", "trl", "peft", "math-verify", "sentence-transformers", "llguidance")


@contextmanager
def open_run(recipe: Recipe, root: Path) -> Iterator["Runner"]:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError(
            "This release runs on one process. Use `diagevo run`, or `accelerate launch --num_processes 1`."
        )
    run = RunDirectory(root)
    with run.claim():
        yield Runner(recipe, run)


class Runner:
    def __init__(self, recipe: Recipe, run: RunDirectory) -> None:
        self._recipe, self.directory = recipe, run
        self._complete = completed_steps(run, recipe)
        self._checked = False

    def run(self, number: int, stage: Stage) -> None:
        """Run the stage, unless it is complete."""
        label = f"round {number} {stage.name}"
        if (number, stage) in self._complete:
            say(f"{label}: already complete")
            return
        next_number, next_stage = steps(number)[len(self._complete)]
        if (next_number, next_stage) != (number, stage):
            raise InputError(f"{label} cannot run before round {next_number} {next_stage.name} is complete.")
        inputs = verified_inputs(self.directory, number, stage)
        self.check()
        stats = self._execute(number, stage)
        self.directory.commit(
            number,
            stage.name,
            settings=settings_of(self._recipe, stage),
            inputs=inputs,
            versions={name: version(name) for name in _LIBRARIES},
            stats=stats,
        )
        self._complete.append((number, stage))
        self.write_metrics(number)
        say(f"{label}: done in {duration(stats['seconds'])}")

    def check(self) -> None:
        """Check the recipe's models and store the recipe, once."""
        if not self._checked:
            say(f"Checking the recipe's models. The run is written to {self.directory.root}.")
            from diagevo.backends import preflight  # the first import of torch: a finished run never needs it

            preflight.check(self._recipe)
            write_text(self.directory.root / RECIPE, dump_recipe(self._recipe))
            self._checked = True

    def _execute(self, number: int, stage: Stage) -> dict[str, Any]:
        from diagevo.backends.models import release_memory
        from diagevo.stages.context import Context

        work = import_module(f"diagevo.stages.{stage.name}").run
        context = Context(self._recipe, self.directory, number, stage.name, self.directory.begin(number, stage.name))
        started, abandoned_before = time.monotonic(), abandoned_comparisons()
        stats = work(context)
        release_memory()
        if abandoned := abandoned_comparisons() - abandoned_before:
            context.warnings.append(f"{abandoned} comparisons of answers were abandoned and counted as unequal.")
        if too_long := context.usage.prompts_too_long:
            context.warnings.append(f"{too_long} completions were not sampled: the prompt filled the model's context.")
        for warning in context.warnings:
            warn(f"{context.label}: {warning}")
        return {
            "seconds": round(time.monotonic() - started, 2),
            "usage": asdict(context.usage),
            "abandoned_comparisons": abandoned,
            "warnings": context.warnings,
            **stats,
        }

    def write_metrics(self, number: int) -> dict[str, Any]:
        """`metrics.json` only gathers the stages' records, so it can be written again at any time."""
        records = {s.name: self.directory.record(number, s.name) for s in STAGES if (number, s) in self._complete}
        metrics = {"round": number, "stages": {name: record.stats for name, record in records.items() if record}}
        write_json(self.directory.path(number, METRICS), metrics)
        return metrics
