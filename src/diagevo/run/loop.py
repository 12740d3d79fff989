"""The rounds."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from operator import attrgetter
from pathlib import Path

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.base.format_version import RECIPE
from diagevo.base.summary import round_summary
from diagevo.models.processes import distributed
from diagevo.models.processes.watchdog import progress_expected, watchdog
from diagevo.recipe.reading import RecipeSource, is_recipe_of_a_run, load_recipe, locate, values_to_keep
from diagevo.recipe.schema import Recipe
from diagevo.run.pruning import Pruner
from diagevo.run.runner import Runner, open_run
from diagevo.stages.catalog import BY_NAME
from diagevo.store.best_round import BEST
from diagevo.store.run_directory import RunDirectory

OutputDir = str | os.PathLike[str] | None


def run(recipe: RecipeSource, output_dir: OutputDir = None, *, overrides: Iterable[str] = ()) -> Path:
    """Run a recipe's rounds, skipping the stages that are complete, and return the run directory.

    `recipe` is a YAML file, a bundled name or a mapping of settings. `overrides` are `key=value` strings.
    """
    root = run_root(recipe, output_dir)
    run_rounds(recipe_for(root, recipe, overrides), root)
    return root


def recipe_for(root: Path, source: RecipeSource, overrides: Iterable[str]) -> Recipe:
    """The recipe as the run in `root` goes by it: a default that has changed since that run began does not apply."""
    overrides = overrides if isinstance(overrides, str) else list(overrides)
    kept = values_to_keep(root / RECIPE)
    recipe, fresh = load_recipe(source, overrides, kept), load_recipe(source, overrides)
    if held := [f"{key}={json.dumps(kept[key])}" for key in kept if attrgetter(key)(recipe) != attrgetter(key)(fresh)]:
        say(f"{root} keeps these values that it began with: {', '.join(held)}.")
    return recipe


def run_rounds(recipe: Recipe, root: Path) -> None:
    _lead_or_follow(recipe, root, lambda: _rounds(recipe, root))


def _rounds(recipe: Recipe, root: Path) -> None:
    with open_run(recipe, root) as runner, ExitStack() as helpers:
        rounds = runner.schedule.trained_rounds(recipe.rounds)
        pruner = Pruner(runner.directory, recipe.runtime.keep_checkpoints, first_trained=rounds[0])
        says_stop = _stop_rule(recipe, runner, pruner)
        publish = helpers.enter_context(_publishing(recipe, runner, pruner))
        evaluate = helpers.enter_context(_evaluation(recipe, runner, pruner))
        if runner.schedule.solver_only:
            say("With start.curriculum, the run is one round that only trains the solver.")
        evaluate(0)  # the untrained model
        for number in rounds:
            for stage in runner.schedule.stages(number):  # train_challenger, generate, vote, train_solver, diagnose
                runner.run(number, stage)
            say(round_summary(runner.write_metrics(number), rounds[-1]))
            evaluate(number)
            is_last = says_stop(number) or number == rounds[-1]
            if is_last or number == runner.last_round_worked_on:
                _report(root, number)
            publish(number)
            if is_last:
                helpers.close()  # waits for the uploads
            pruner.prune(number)
            if is_last:
                break


def _stop_rule(recipe: Recipe, runner: Runner, pruner: Pruner) -> Callable[[int], bool]:
    (runner.directory.root / BEST).unlink(missing_ok=True)  # it is decided anew, by this recipe
    if not recipe.stopping:
        return lambda number: False
    from diagevo.run.stopping import StopRule

    rule = StopRule(recipe, runner.directory)
    pruner.wait_for(rule.can_spare)
    return rule.says_stop


def _report(root: Path, number: int) -> None:
    from diagevo.report.page import refresh_report  # slow to import

    for symptom in refresh_report(root):
        if symptom.round == number:
            warn(str(symptom))


@contextmanager
def _publishing(recipe: Recipe, runner: Runner, pruner: Pruner) -> Iterator[Callable[[int], None]]:
    if not recipe.publish.repo:
        yield lambda number: None
        return
    from diagevo.run.publishing import Publisher

    publisher = Publisher(recipe, runner.directory)
    publisher.check_access()
    pruner.wait_for(publisher.has_published)
    runner.store_recipe()  # for `diagevo publish`, also when no stage is left to run
    try:
        yield publisher.publish
    except Exception:  # the rounds before the failure still go up; after Ctrl-C they do not
        publisher.finish()
        raise
    publisher.finish()


@contextmanager
def _evaluation(recipe: Recipe, runner: Runner, pruner: Pruner) -> Iterator[Callable[[int], None]]:
    if not recipe.evaluation.is_wanted:
        yield lambda number: None
        return
    from diagevo.run.evaluating import Evaluator

    runner.check()  # a misspelt model must not wait for an evaluation
    evaluator = Evaluator(recipe, runner.directory)
    pruner.wait_for(evaluator.has_scored)
    yield evaluator.score
    if evaluator.faults:
        warn(f"Not scored: {', '.join(evaluator.faults)}. Once the cause is mended, the same command catches up.")


def run_stage(recipe: Recipe, root: Path, number: int, name: str) -> None:
    if not 1 <= number <= recipe.rounds:
        raise InputError(f"--round {number} is not one of the recipe's rounds, 1 to {recipe.rounds}.")

    def stage() -> None:
        with open_run(recipe, root, one_stage=True) as runner:
            runner.run(number, BY_NAME[name])
            if BY_NAME[name] == runner.schedule.stages(number)[-1]:
                _report(root, number)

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
                distributed.dismiss()
        else:
            import_module("diagevo.stages.roles")  # now, while the leader imports the same
            quiet_loading()
            distributed.follow()


def run_root(recipe: RecipeSource, output_dir: OutputDir) -> Path:
    """`runs/NAME` unless one is given. A run's own `recipe.yaml` resumes that run."""
    if output_dir is not None:
        return Path(output_dir).expanduser()
    if isinstance(recipe, Mapping):
        raise InputError("A recipe that is a mapping has no name, so it needs an output_dir.")
    path = locate(recipe)
    return path.parent if is_recipe_of_a_run(path) else Path("runs", path.stem)
