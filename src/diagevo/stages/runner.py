"""Runs one stage: checks its inputs, gives it a partial folder, commits what it wrote, and updates the metrics."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from diagevo.errors import InputError
from diagevo.method.records import Usage
from diagevo.recipe import Recipe
from diagevo.recipe_file import dump_recipe
from diagevo.stages.catalog import FETCH_STAGE, Stage
from diagevo.stages.resume import completed_steps, settings_of, verified_inputs
from diagevo.stages.schedule import Schedule
from diagevo.store.files import write_json, write_text
from diagevo.store.progress import recording
from diagevo.store.run_directory import FETCH, METRICS, RECIPE, RunDirectory, StoredFile
from diagevo.terminal.console import say, warn
from diagevo.terminal.summary import duration

_LIBRARIES = ("diagevo", "torch", "transformers", "trl", "peft", "math-verify", "sentence-transformers", "llguidance")
_OPTIONAL_LIBRARIES = ("vllm", "deepspeed")


@contextmanager
def open_run(recipe: Recipe, root: Path) -> Iterator["Runner"]:
    run = RunDirectory(root)
    with run.claim():
        runner = Runner(recipe, run)
        runner.fetch_start()
        yield runner


class Runner:
    def __init__(self, recipe: Recipe, run: RunDirectory) -> None:
        self._recipe, self.directory = recipe, run
        self._complete = completed_steps(run, recipe)
        self._checked = False
        self.last_round_worked_on: int | None = None
        self.schedule = Schedule.of(run)

    def fetch_start(self) -> None:
        """Bring in what the recipe starts from, unless the run has it."""
        start, run, earlier = self._recipe.start, self.directory, self.schedule.fetched_into
        if earlier is None and start.sources and self._complete:
            raise InputError(f"{run.root} began without a `start` section. Choose another --output-dir.")
        if earlier is not None and not start.sources:
            raise InputError(
                f"{run.root} began with a `start` section. Resume with the settings in {run.root / RECIPE}."
            )
        if not start.sources or self._complete:
            return
        from diagevo.stages.fetch import plan

        record = None if earlier is None else run.record(earlier, FETCH)  # its files were deleted
        started, fetch = time.monotonic(), plan(self._recipe, record.stats["round"] if record else start.round)
        self.check()  # the models cannot change afterwards
        fetch.write(run.begin(fetch.into, FETCH))
        stats = {"seconds": round(time.monotonic() - started, 2), "usage": asdict(Usage()), "warnings": []}
        self._commit(fetch.into, FETCH_STAGE, {}, stats | fetch.stats)

    def run(self, number: int, stage: Stage) -> None:
        """Run the stage, unless it is complete."""
        label = f"round {number} {stage.name}"
        if (number, stage) in self._complete:
            say(f"{label}: already complete")
            return
        if stage not in self.schedule.stages(number):
            raise InputError(f"This run has no {label}, because of what its recipe starts from.")
        next_number, next_stage = self.schedule.steps(number)[len(self._complete)]
        if (next_number, next_stage) != (number, stage):
            raise InputError(f"{label} cannot run before round {next_number} {next_stage.name} is complete.")
        inputs = verified_inputs(self.directory, number, stage)
        self.check()
        with recording(self.directory, number, stage.name):
            self._commit(number, stage, inputs, self._execute(number, stage))
        self.last_round_worked_on = number

    def _commit(self, number: int, stage: Stage, inputs: dict[str, StoredFile], stats: dict[str, Any]) -> None:
        self.directory.commit(
            number,
            stage.name,
            settings=settings_of(self._recipe, stage),
            inputs=inputs,
            versions={name: version(name) for name in (*_LIBRARIES, *filter(find_spec, _OPTIONAL_LIBRARIES))},
            stats=stats,
        )
        self._complete.append((number, stage))
        self.schedule = Schedule.of(self.directory)
        self.write_metrics(number)
        say(f"round {number} {stage.name}: done in {duration(stats['seconds'])}")

    def check(self) -> None:
        """Check the recipe's models and store the recipe, once."""
        if not self._checked:
            say(f"Checking the recipe's models. The run is written to {self.directory.root}.")
            from diagevo.backends import preflight  # the first import of torch: a finished run never needs it

            preflight.check(self._recipe)
            self.store_recipe()
            self._checked = True

    def store_recipe(self) -> None:
        write_text(self.directory.root / RECIPE, dump_recipe(self._recipe))

    def _execute(self, number: int, stage: Stage) -> dict[str, Any]:
        from diagevo.stages.context import Context
        from diagevo.stages.execution import execute

        context = Context(self._recipe, self.directory, number, stage.name, self.directory.begin(number, stage.name))
        started, stats = time.monotonic(), execute(context)
        for warning in context.warnings:
            warn(f"{context.label}: {warning}")
        seconds = round(time.monotonic() - started, 2)
        return {"seconds": seconds, "usage": asdict(context.usage), "warnings": context.warnings, **stats}

    def write_metrics(self, number: int) -> dict[str, Any]:
        """`metrics.json` only gathers the stages' records, so it can be written again at any time."""
        records = {s.name: self.directory.record(number, s.name) for each, s in self._complete if each == number}
        metrics = {"round": number, "stages": {name: record.stats for name, record in records.items() if record}}
        write_json(self.directory.path(number, METRICS), metrics)
        return metrics
