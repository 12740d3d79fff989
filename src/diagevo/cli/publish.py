"""`diagevo publish`."""

import argparse
from pathlib import Path
from typing import Any

from diagevo.base.errors import InputError
from diagevo.base.files import RECIPE
from diagevo.recipe.messages import validated
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.releases import Publish
from diagevo.store.run_directory import RunDirectory


def add_command(commands: Any) -> None:
    command = commands.add_parser("publish", help="release a run's rounds on the Hub, or as folders")
    command.add_argument("run", metavar="RUN", help="a run directory")
    target = command.add_mutually_exclusive_group()
    target.add_argument("--repo", metavar="ORG/NAME", help="starts the repositories' names (default: publish.repo)")
    target.add_argument("--to-dir", metavar="DIR", help="write folders here, and upload nothing")
    command.add_argument("--public", action="store_true", help="make new repositories public, and write to public ones")
    command.add_argument("--license", metavar="ID", help="the cards' licence (default: the base model's)")
    command.add_argument("--weights", choices=["fp32", "bf16", "adapter"], help="default: publish.weights")
    command.add_argument("--round", type=int, metavar="T", help="stop after this round")
    command.set_defaults(handler=_publish)


def _publish(arguments: argparse.Namespace) -> None:
    from diagevo.commands.publish import publish_run

    run = RunDirectory.existing(arguments.run)
    recipe = load_recipe(run.root / RECIPE)
    if arguments.weights == "adapter" and not recipe.lora:
        raise InputError(f"{run.root} was trained without LoRA, so it has no adapter. Choose --weights bf16 or fp32.")
    # A recipe that makes its own repositories public has not said so of others.
    elsewhere = arguments.repo not in (None, recipe.publish.repo)
    private = not arguments.public and (elsewhere or recipe.publish.private)
    flags = {f"--{name}": (name, getattr(arguments, name)) for name in ("repo", "license", "weights")}
    settings = validated(Publish, recipe.publish.model_dump() | {"private": private}, flags)
    folder = None if arguments.to_dir is None else Path(arguments.to_dir).expanduser()
    publish_run(run, recipe, settings, arguments.round, folder)
