"""The command line: arguments in, exit status out."""

import argparse
import io
import json
import os
import shlex
import sys
import traceback
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from diagevo import __version__
from diagevo.base.allocation import allocate_cheaply
from diagevo.base.console import is_first_process, keep_library_bars_out_of_logs, say, survive_closed_output
from diagevo.base.errors import DiagevoError, InputError
from diagevo.base.limits import MAX_TRIAL_CANDIDATES
from diagevo.base.secrets import for_logs, without_tokens
from diagevo.cli import evaluate, inspect, publish, samples
from diagevo.cli.samples import add_overrides
from diagevo.cli.signals import Stopper
from diagevo.commands.gpu_check import PARTS, check_gpu
from diagevo.recipe.reading import bundled_names, load_recipe
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import STAGES
from diagevo.tasks.grading.sandbox import reporting_abandoned

_STAGES = [*STAGES, "evaluate", "publish"]


def _parser() -> argparse.ArgumentParser:
    # No abbreviations: one that works today would break when a later release adds a flag.
    strict: Any = partial(argparse.ArgumentParser, allow_abbrev=False)
    parser = strict(prog="diagevo", description="Make a language model improve itself without labelled data.")
    parser.add_argument("--version", action="version", version=f"diagevo {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=strict)

    init = commands.add_parser("init", help="write a recipe to edit, and accelerate's configs")
    init.add_argument("recipe", nargs="?", default="smoke", metavar="RECIPE", help="the one to start from (smoke)")
    init.add_argument("--dir", type=Path, default=Path(), metavar="DIR", help="default: the working directory")
    init.set_defaults(handler=_init)

    trial = commands.add_parser("try", help="sample a little of a round, and train nothing")
    _add_recipe_arguments(trial, writes_a_run=False)
    trial.add_argument("--count", type=int, metavar="N", help="candidates to write (at most 32, or 128 with vLLM)")
    trial.add_argument("--json", action="store_true", help="print JSON, with every candidate and response")
    trial.set_defaults(handler=_try)

    run = commands.add_parser("run", help="run a recipe's rounds; the same command resumes")
    _add_recipe_arguments(run)
    run.add_argument("--seeds", type=int, action="extend", nargs="+", metavar="N", help="run each into DIR/seed-N")
    run.add_argument("--dry-run", action="store_true", help="print what the run needs, and load no model")
    run.add_argument("--gpus", metavar="NxNAME", help="for --dry-run: plan for these GPUs, such as 8xH100 or 4x48GB")

    stage = commands.add_parser("stage", help="run one stage of one round")
    stage.add_argument("name", choices=_STAGES, metavar="NAME", help=", ".join(_STAGES))
    _add_recipe_arguments(stage)
    stage.add_argument("--round", type=int, required=True, metavar="T", help="the round, counted from 1")
    for command in (run, stage):
        command.set_defaults(handler=_train)
    check = commands.add_parser("gpu-check", help="try this machine's GPU before a long run")
    check.add_argument("--tiny", action="store_true", help="at a tiny size, which also runs on a CPU")
    check.add_argument("--only", action="extend", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    check.set_defaults(handler=lambda arguments: check_gpu(arguments.only or PARTS, arguments.tiny))
    inspect.add_commands(commands)
    evaluate.add_commands(commands)
    publish.add_command(commands)
    samples.add_commands(commands)
    return parser


def _add_recipe_arguments(command: argparse.ArgumentParser, writes_a_run: bool = True) -> None:
    command.add_argument("recipe", metavar="RECIPE", help=f"a YAML file, or one of: {', '.join(bundled_names())}")
    if writes_a_run:
        command.add_argument("--output-dir", metavar="DIR", help="the run directory (default: runs/<recipe name>)")
    add_overrides(command, "solver.learning_rate=2e-6")


def _train(arguments: argparse.Namespace) -> None:
    # First, so that a bad recipe does not wait for the imports below.
    load_recipe(arguments.recipe, arguments.overrides)
    if getattr(arguments, "gpus", None) is not None and not arguments.dry_run:
        raise InputError("--gpus is for --dry-run. A run takes its GPUs from `accelerate launch --num_processes`.")
    from diagevo.runner import launch

    root = launch.run_root(arguments.recipe, arguments.output_dir)
    if getattr(arguments, "seeds", None):
        recipes = launch.recipes_by_seed(root, arguments.recipe, arguments.overrides, arguments.seeds)
    else:
        recipes = {root: launch.recipe_for(root, arguments.recipe, arguments.overrides)}
    recipe, *others = recipes.values()
    if arguments.command == "stage" and arguments.name == "evaluate":
        from diagevo.commands.evaluate import score_run

        score_run(recipe, RunDirectory(root), arguments.round, None)
    elif arguments.command == "stage" and arguments.name == "publish":
        from diagevo.commands.publish import publish_run

        publish_run(RunDirectory(root), recipe, recipe.publish, arguments.round, None)
    elif arguments.command == "stage":
        launch.run_stage(recipe, root, arguments.round, arguments.name)
    elif arguments.dry_run:
        from diagevo.runner.plan.dry_run import describe_plan

        plans = [describe_plan(each, folder, arguments.gpus) for folder, each in recipes.items()]  # each is checked
        print(plans[0])
        if others:
            print(f"That is one seed. The {len(recipes)} seeds take {len(recipes)} times its time and disk.")
    else:
        launch.run_recipes(recipes)
        if others and recipe.evaluation.is_wanted:
            say(f"For the scores over the seeds, run: diagevo table {shlex.quote(str(root))}")


def _init(arguments: argparse.Namespace) -> None:
    from diagevo.commands.init import init

    init(arguments.recipe, arguments.dir.expanduser())


def _try(arguments: argparse.Namespace) -> None:
    recipe = load_recipe(arguments.recipe, arguments.overrides)
    if arguments.count is not None and not 1 <= arguments.count <= MAX_TRIAL_CANDIDATES:
        raise InputError(f"--count must be from 1 to {MAX_TRIAL_CANDIDATES:,}.")
    count = arguments.count or min(recipe.curriculum.candidates, 128 if recipe.runtime.backend == "vllm" else 32)
    with redirect_stdout(sys.stderr):  # standard output holds the result alone
        from diagevo.commands.trial.sampling import sample_a_round
        from diagevo.commands.trial.summary import describe, summarise

        summary = summarise(sample_a_round(recipe, count))
    print(without_tokens(json.dumps(summary, indent=2)) if arguments.json else describe(summary))


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a question must not crash a terminal that lacks its letters
        sys.stdout.reconfigure(errors="backslashreplace")
    trains = not arguments.dry_run if arguments.command == "run" else getattr(arguments, "name", None) in STAGES
    if not trains and not is_first_process():
        return 0  # a launcher started many, and this is a job for one
    stopper = Stopper(_how_to_resume(sys.argv[1:] if argv is None else argv))
    if argv is None:  # the process is ours, and not that of a program that calls this
        allocate_cheaply()
        stopper.install()
        survive_closed_output()
        keep_library_bars_out_of_logs()
    try:
        with nullcontext() if trains else reporting_abandoned():  # a stage reports its own
            arguments.handler(arguments)
    except DiagevoError as error:
        stopper.end_if_stopped()  # another rank was quicker to go, and that is no fault
        print(f"diagevo: error: {for_logs(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        stopper.end_if_stopped()
        print(f"diagevo: interrupted. {stopper.advice}", file=sys.stderr)
        return 130
    except Exception:
        stopper.end_if_stopped()  # a library may answer an interrupt with an error of its own
        if argv is not None:
            raise
        print(for_logs(traceback.format_exc()), end="", file=sys.stderr)
        return 1
    stopper.end_if_stopped()
    return 0


def _how_to_resume(arguments: Sequence[str]) -> str:
    if os.environ.get("WORLD_SIZE", "1") != "1" or any("vllm.arguments" in word for word in arguments):  # may hold keys
        return "The same command resumes."
    return f"The same command resumes:\n  {for_logs(shlex.join(['diagevo', *arguments]))}"
