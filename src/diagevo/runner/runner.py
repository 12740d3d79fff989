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

from diagevo.base.console import duration, say, warn
from diagevo.base.errors import DiagevoError, DiskFullError, InputError, SettingsError, explained, memory_advice
from diagevo.base.files import RECIPE, write_json, write_text
from diagevo.method.records import Usage
from diagevo.models.processes import distributed
from diagevo.recipe.plugins import use_copies
from diagevo.recipe.reading import dump_recipe
from diagevo.recipe.schema import Recipe
from diagevo.runner.held_out import copy_test_questions
from diagevo.runner.plugin_files import copy_plugins, used_by
from diagevo.runner.resume import settings_to_bind, steps_to_resume_after, verified_inputs
from diagevo.stages import Context, declaration, settings_of
from diagevo.store.material import Material
from diagevo.store.progress import read_progress, recording
from diagevo.store.run_directory import CURRICULUM, FETCH, METRICS, RunDirectory, StoredFile
from diagevo.store.schedule import STAGES, Schedule, Step
from diagevo.store.unfinished import Unfinished

_LIBRARIES = ("diagevo", "torch", "transformers", "trl", "peft", "math-verify", "sentence-transformers", "llguidance")
_OPTIONAL_LIBRARIES = ("vllm", "deepspeed")


@contextmanager
def open_run(recipe: Recipe, root: Path, one_stage: bool = False) -> Iterator["Runner"]:
    run = RunDirectory(root)
    with explained("The run", "run", root), run.claim():
        runner = Runner(recipe, run, one_stage)
        if (earlier := read_progress(run)) and not earlier.error and earlier.stage in STAGES:
            advice = memory_advice(earlier.stage)
            say(
                f"The last attempt was killed in round {earlier.round} {earlier.stage}. If for lack of memory: {advice}"
            )
        distributed.everywhere(use_copies, {recipe.plugins[key]: copy for key, copy in runner.plugin_copies.items()})
        try:
            runner.fetch_start()
            if runner.schedule.solver_only and not one_stage:
                say("With start.curriculum, the run is one round that only trains the solver.")
            yield runner
        finally:
            use_copies({})
            if runner.may_have_servers:
                from diagevo.models.hosting import release_memory

                release_memory()


class Runner:
    def __init__(self, recipe: Recipe, run: RunDirectory, one_stage: bool = False) -> None:
        self.recipe, self.directory, self._one_stage = recipe, run, one_stage
        self._complete = steps_to_resume_after(run, recipe)
        self.plugin_copies = copy_plugins(run, recipe, self._complete)
        self._sources: dict[str, str] = {}
        self._checked = self._vllm_reloads = self.may_have_servers = False
        self.last_round_worked_on: int | None = None
        self.schedule = Schedule.of(run)

    @property
    def rounds_with_solver(self) -> list[int]:
        """The complete rounds, and the one that a continued run started from."""
        stages = self.schedule.stages
        return [number for number, stage in self._complete if number and stage == stages(number)[-1]]

    def fetch_start(self) -> None:
        """Bring in what the recipe starts from, unless the run has it."""
        start, run, earlier = self.recipe.start, self.directory, self.schedule.fetched_into
        if not start.sources or self._complete:
            return
        from diagevo.stages.fetch import drop_test_questions, plan

        record = None if earlier is None else run.record(earlier, FETCH)  # its files were deleted
        started, fetch = time.monotonic(), plan(self.recipe, record.stats["round"] if record else start.round)
        self.check(Schedule(fetch.into, solver_only=bool(start.curriculum)))  # the models cannot change afterwards
        fetch.write(folder := run.begin(fetch.into, FETCH))
        if start.curriculum:
            fetch.stats.update(drop_test_questions(folder / CURRICULUM, Material(run.sources)))
        stats = {"seconds": round(time.monotonic() - started, 2), "usage": asdict(Usage()), "warnings": []}
        self._commit(fetch.into, FETCH, {}, stats | fetch.stats)

    def run(self, number: int, stage: str) -> None:
        """Run the stage, unless it is complete."""
        label = f"round {number} {stage}"
        if (number, stage) in self._complete:
            say(f"{label}: already complete")
            return
        if stage not in self.schedule.stages(number):
            raise InputError(f"This run has no {label}, because of what its recipe starts from.")
        next_number, next_stage = self.schedule.steps(number)[len(self._complete)]
        if (next_number, next_stage) != (number, stage):
            raise InputError(f"{label} cannot run before round {next_number} {next_stage} is complete.")
        inputs = verified_inputs(self.directory, number, stage)
        self.check()
        hashes = {name: file.sha256 for name, file in inputs.items()} | self._sources
        settings = settings_to_bind(self.directory, self.recipe, number, stage)
        plugins = used_by(stage, self.plugin_copies)
        unfinished = Unfinished(self.directory.unfinished(number, stage), settings, hashes, plugins)
        with (
            recording(self.directory, number, stage, unfinished),
            explained(label, stage, self.directory.root),
        ):
            self._commit(number, stage, inputs, self._execute(number, stage, unfinished))
        self.last_round_worked_on = number

    def _commit(self, number: int, stage: str, inputs: dict[str, StoredFile], stats: dict[str, Any]) -> None:
        self.directory.commit(
            number,
            stage,
            settings=settings_of(self.recipe, stage),
            inputs=inputs,
            plugins=used_by(stage, self.plugin_copies),
            sources=self._sources,
            versions={name: version(name) for name in (*_LIBRARIES, *filter(find_spec, _OPTIONAL_LIBRARIES))},
            stats=stats,
        )
        self._complete.append((number, stage))
        self.schedule = Schedule.of(self.directory)
        self.write_metrics(number)
        say(f"round {number} {stage}: done in {duration(stats['seconds'])}")

    def check(self, schedule: Schedule | None = None) -> None:
        """Check the user's material, the recipe's models and the disk, and store the recipe, once."""
        if not self._checked:
            planned = self.recipe
            if self.recipe.sources:
                from diagevo.runner.material import copy_material, with_real_lengths

                self._sources = copy_material(self.directory, self.recipe, self._complete)
                if "questions" in self.recipe.sources:
                    planned = with_real_lengths(self.recipe, Material(self.directory.sources).questions)
            copy_test_questions(self.directory, self.recipe)
            say(f"Checking the recipe's models. The run is written to {self.directory.root}.")
            from diagevo.runner import preflight  # the first import of torch: a finished run never needs it

            steps = (schedule or self.schedule).steps(self.recipe.rounds)[len(self._complete) :]
            steps = steps[: 1 if self._one_stage else None]
            self._check_memory(planned, steps)  # before the weights are downloaded
            preflight.check(self.recipe)
            preflight.bind_base_model(self.recipe, self.directory)
            self._check_disk(steps)  # now that the model is here, and its size is known
            self.may_have_servers = self.recipe.runtime.backend == "vllm"
            with explained("The check of vLLM", "train_solver", self.directory.root):
                self._vllm_reloads = preflight.check_vllm(planned, self.directory)
            self.store_recipe()
            self._checked = True

    def store_recipe(self) -> None:
        write_text(self.directory.root / RECIPE, dump_recipe(self.recipe))

    def _check_memory(self, recipe: Recipe, steps: list[Step]) -> None:
        if recipe.runtime.check_memory:
            from diagevo.models.machine import launched_machine
            from diagevo.runner.plan.memory import check_memory
            from diagevo.runner.preflight import fetch_shapes

            fetch_shapes(recipe)
            check_memory(recipe, launched_machine(recipe), {stage for _, stage in steps})

    def _check_disk(self, steps: list[Step]) -> None:
        if self.recipe.runtime.check_disk:
            from diagevo.runner.plan.work import check_disk

            check_disk(self.recipe, self.directory, steps)

    def _execute(self, number: int, stage: str, unfinished: Unfinished) -> dict[str, Any]:
        from diagevo.runner.execution import execute

        output = self.directory.begin(number, stage)
        for name in declaration(stage).may_write:  # a stage that is done again may not write what it wrote before
            self.directory.path(number, name).unlink(missing_ok=True)
        context = Context(self.recipe, self.directory, number, stage, output, unfinished, self._vllm_reloads)
        unfinished.bind()
        try:
            stats = execute(context)
        except DiskFullError:
            shutil.rmtree(output, ignore_errors=True)  # half of a model, which the next attempt writes again
            raise
        except SettingsError:
            unfinished.release()
            raise
        if missing := [name for name in declaration(stage).writes if not (output / name).exists()]:
            raise DiagevoError(f"{context.label} did not write {missing[0]}, which its STAGE declares.")
        if unfinished.completions:
            say(f"{context.label}: took over {unfinished.completions:,} completions from an earlier attempt")
        for warning in context.warnings:
            warn(f"{context.label}: {warning}")
        return stats

    def write_metrics(self, number: int) -> dict[str, Any]:
        """`metrics.json` only gathers the stages' records, so it can be written again at any time."""
        records = {s: self.directory.record(number, s) for each, s in self._complete if each == number}
        metrics = {"round": number, "stages": {name: record.stats for name, record in records.items() if record}}
        write_json(self.directory.path(number, METRICS), metrics)
        return metrics
