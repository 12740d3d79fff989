"""Runs one stage: checks its inputs, gives it a partial folder, commits what it wrote, and updates the metrics."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError, SettingsError
from diagevo.base.faults import DiskFullError, explained, memory_advice
from diagevo.base.files import write_json, write_text
from diagevo.base.format_version import RECIPE
from diagevo.base.summary import duration
from diagevo.method.records import Usage
from diagevo.recipe.reading import dump_recipe
from diagevo.recipe.schema import Recipe
from diagevo.run.resume import check_unfinished, completed_steps, settings_of, settings_to_bind, verified_inputs
from diagevo.stages.catalog import BY_NAME, FETCH_STAGE, Stage
from diagevo.store.progress import read_progress, recording
from diagevo.store.run_directory import FETCH, METRICS, RunDirectory, StoredFile
from diagevo.store.schedule import Schedule, Step
from diagevo.store.unfinished import Unfinished

_LIBRARIES = ("diagevo", "torch", "transformers", "trl", "peft", "math-verify", "sentence-transformers", "llguidance")
_OPTIONAL_LIBRARIES = ("vllm", "deepspeed")


@contextmanager
def open_run(recipe: Recipe, root: Path, one_stage: bool = False) -> Iterator["Runner"]:
    run = RunDirectory(root)
    with explained("The run", "run", root), run.claim():
        runner = Runner(recipe, run, one_stage)
        if (earlier := read_progress(run)) and not earlier.error and earlier.stage in BY_NAME:
            advice = memory_advice(earlier.stage)
            say(
                f"The last attempt was killed in round {earlier.round} {earlier.stage}. If for lack of memory: {advice}"
            )
        runner.fetch_start()
        yield runner


class Runner:
    def __init__(self, recipe: Recipe, run: RunDirectory, one_stage: bool = False) -> None:
        self._recipe, self.directory, self._one_stage = recipe, run, one_stage
        self._complete = completed_steps(run, recipe)
        check_unfinished(run, recipe, len(self._complete))
        self._checked = self._vllm_reloads = False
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
        self.check(Schedule(fetch.into, solver_only=bool(start.curriculum)))  # the models cannot change afterwards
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
        hashes = {name: file.sha256 for name, file in inputs.items()}
        settings = settings_to_bind(self.directory, self._recipe, number, stage)
        unfinished = Unfinished(self.directory.unfinished(number, stage.name), settings, hashes)
        with (
            recording(self.directory, number, stage.name, unfinished),
            explained(label, stage.name, self.directory.root),
        ):
            self._commit(number, stage, inputs, self._execute(number, stage, unfinished))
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

    def check(self, schedule: Schedule | None = None) -> None:
        """Check the recipe's models and the disk, and store the recipe, once."""
        if not self._checked:
            say(f"Checking the recipe's models. The run is written to {self.directory.root}.")
            from diagevo.run import preflight  # the first import of torch: a finished run never needs it

            steps = (schedule or self.schedule).steps(self._recipe.rounds)[len(self._complete) :]
            steps = steps[: 1 if self._one_stage else None]
            self._check_memory(steps)  # before the weights are downloaded
            preflight.check(self._recipe)
            self._check_disk(steps)  # now that the model is here, and its size is known
            with explained("The check of vLLM", "train_solver", self.directory.root):
                self._vllm_reloads = preflight.check_vllm(self._recipe, self.directory)
            self.store_recipe()
            self._checked = True

    def store_recipe(self) -> None:
        write_text(self.directory.root / RECIPE, dump_recipe(self._recipe))

    def _check_memory(self, steps: list[Step]) -> None:
        if self._recipe.runtime.check_memory:
            from diagevo.models.machine import launched_machine
            from diagevo.run.plan.memory import check_memory
            from diagevo.run.preflight import fetch_shapes

            fetch_shapes(self._recipe)
            check_memory(self._recipe, launched_machine(self._recipe), {stage.name for _, stage in steps})

    def _check_disk(self, steps: list[Step]) -> None:
        if self._recipe.runtime.check_disk:
            from diagevo.run.plan.work import check_disk

            check_disk(self._recipe, self.directory, steps)

    def _execute(self, number: int, stage: Stage, unfinished: Unfinished) -> dict[str, Any]:
        from diagevo.run.execution import execute
        from diagevo.stages.context import Context

        output = self.directory.begin(number, stage.name)
        context = Context(self._recipe, self.directory, number, stage.name, output, unfinished, self._vllm_reloads)
        unfinished.bind()
        try:
            stats = execute(context)
        except DiskFullError:
            shutil.rmtree(output, ignore_errors=True)  # half of a model, which the next attempt writes again
            raise
        except SettingsError:
            unfinished.release()
            raise
        if unfinished.completions:
            say(f"{context.label}: took over {unfinished.completions:,} completions from an earlier attempt")
        for warning in context.warnings:
            warn(f"{context.label}: {warning}")
        return stats

    def write_metrics(self, number: int) -> dict[str, Any]:
        """`metrics.json` only gathers the stages' records, so it can be written again at any time."""
        records = {s.name: self.directory.record(number, s.name) for each, s in self._complete if each == number}
        metrics = {"round": number, "stages": {name: record.stats for name, record in records.items() if record}}
        write_json(self.directory.path(number, METRICS), metrics)
        return metrics
