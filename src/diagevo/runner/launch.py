"""Starts a run or one stage: finds its directory and its recipe, and makes the first process the leader."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from operator import attrgetter
from pathlib import Path

from diagevo.base.console import say
from diagevo.base.errors import InputError
from diagevo.models.processes import distributed
from diagevo.models.processes.watchdog import progress_expected, watchdog
from diagevo.recipe.migrations import values_to_keep
from diagevo.recipe.reading import RecipeSource, is_recipe_of_a_run, load_recipe, locate
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import with_drawn_questions
from diagevo.runner.callbacks import Reporter, RoundEnd, started
from diagevo.runner.loop import run_rounds
from diagevo.runner.plugin_files import copies_of_missing_plugins
from diagevo.runner.result import ResultKeeper
from diagevo.runner.runner import open_run
from diagevo.runner.stopping import StopRule
from diagevo.store.run_directory import RunDirectory, seed_folder

OutputDir = str | os.PathLike[str] | None


def run(recipe: RecipeSource, output_dir: OutputDir = None, *, overrides: Iterable[str] = ()) -> Path:
    """Run a recipe's rounds, skipping the stages that are complete, and return the run directory.

    `recipe` is a YAML file, a bundled name or a mapping of settings. `overrides` are `key=value` strings.
    """
    root = run_root(recipe, output_dir)
    run_recipes({root: recipe_for(root, recipe, overrides)})
    return root


def recipe_for(root: Path, source: RecipeSource, overrides: Iterable[str]) -> Recipe:
    """Load the recipe for the run in `root`. A default that has changed since that run began does not apply."""
    overrides = overrides if isinstance(overrides, str) else list(overrides)
    kept = values_to_keep(root)
    recipe, fresh = load_recipe(source, overrides, kept), load_recipe(source, overrides)
    if held := [f"{key}={json.dumps(kept[key])}" for key in kept if attrgetter(key)(recipe) != attrgetter(key)(fresh)]:
        say(f"{root} keeps these values that it began with: {', '.join(held)}.")
    with copies_of_missing_plugins(RunDirectory(root), recipe):
        return with_drawn_questions(recipe)


def recipes_by_seed(root: Path, source: RecipeSource, overrides: list[str], seeds: Iterable[int]) -> dict[Path, Recipe]:
    """Return a recipe for each seed, by its run directory."""
    if any(text.partition("=")[0].strip() == "seed" for text in overrides):
        raise InputError("--seeds and --set seed both give the seed. Leave one out.")
    if min(seeds := list(seeds)) < 0:
        raise InputError("--seeds takes whole numbers from 0 up.")
    folders = {seed_folder(root, seed): seed for seed in seeds}
    recipes = {folder: recipe_for(folder, source, [*overrides, f"seed={seed}"]) for folder, seed in folders.items()}
    if len(recipes) > 1 and any(recipe.publish.repo for recipe in recipes.values()):
        raise InputError(
            "All seeds would publish to the one publish.repo. Add --set publish.repo=null, and afterwards give each "
            "its own name with `diagevo publish`."
        )
    return recipes


def run_recipes(recipes: Mapping[Path, Recipe]) -> None:
    """Make the runs one after another, on the same processes."""

    def rounds() -> None:
        for root, recipe in recipes.items():
            if len(recipes) > 1:
                say(f"Seed {recipe.seed}, in {root}")
            with open_run(recipe, root) as runner:
                run_rounds(runner)

    [(first_root, first), *_] = recipes.items()
    _lead_or_follow(first, first_root, rounds)


def run_stage(recipe: Recipe, root: Path, number: int, name: str) -> None:
    if not 1 <= number <= recipe.rounds:
        raise InputError(f"--round {number} is not one of the recipe's rounds, 1 to {recipe.rounds}.")

    def stage() -> None:
        with open_run(recipe, root, one_stage=True) as runner:
            stages = runner.schedule.stages(number)
            if name not in (*stages[:1], *stages[-1:]):
                return runner.run(number, name)
            with started((StopRule, Reporter, ResultKeeper), runner) as callbacks:
                runner.run(number, name)
                if name == stages[-1]:
                    end = RoundEnd(number, is_last=number == runner.schedule.steps(recipe.rounds)[-1][0], is_new=True)
                    for callback in callbacks:
                        callback.on_round_end(end)

    _lead_or_follow(recipe, root, stage)


def _lead_or_follow(recipe: Recipe, root: Path, work: Callable[[], None]) -> None:
    if distributed.launched_size() == 1:
        return work()
    from diagevo.models.loading import device, quiet_loading

    with (
        distributed.joined(device(recipe.runtime)),
        watchdog(recipe.runtime.stall_seconds, distributed.rank(), RunDirectory(root).logs),
    ):
        if distributed.rank() == 0:
            say(f"Running on {distributed.world_size()} processes.")
            work()
            with progress_expected():
                distributed.stop_serving()
        else:
            import_module("diagevo.training.grpo")  # now, while the leader imports the same
            quiet_loading()
            distributed.serve_calls()
            import_module("diagevo.models.hosting").release_memory()


def run_root(recipe: RecipeSource, output_dir: OutputDir) -> Path:
    """Return the run directory, which is `runs/NAME` by default. A run's own `recipe.yaml` resumes that run."""
    if output_dir is not None:
        return Path(output_dir).expanduser()
    if isinstance(recipe, Mapping):
        raise InputError("A recipe that is a mapping has no name, so it needs an output_dir.")
    path = locate(recipe)
    return path.parent if is_recipe_of_a_run(path) else Path("runs", path.stem)
