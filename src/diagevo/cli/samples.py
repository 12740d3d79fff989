"""The arguments of `filter` and `diagnose`."""

import argparse
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

from diagevo.base.errors import InputError
from diagevo.method.filtering import Filter
from diagevo.recipe.evaluation import FirstOption
from diagevo.recipe.messages import validated
from diagevo.recipe.reading import recipe_without_training
from diagevo.recipe.schema import Recipe
from diagevo.store.user_files.sources import OUTPUT_SUFFIXES

SOURCE_FLAGS: dict[str, dict[str, Any]] = {
    "--split": {"metavar": "NAME", "help": "of a data set, or the sheet of a workbook"},
    "--subset": {"metavar": "NAME", "help": "of a data set on the Hub"},
    "--first-option": {
        "type": lambda text: int(text) if text.isdecimal() else text,
        "choices": get_args(FirstOption),
        "help": "a number as the answer to a choice counts from this, or is an option's text",
    },
}


def add_commands(commands: Any) -> None:
    vote = commands.add_parser("filter", help="vote on your own samples, and filter them")
    vote.add_argument("--output", type=Path, required=True, metavar="FILE", help=", ".join(OUTPUT_SUFFIXES))
    vote.add_argument("--all", action="store_true", help="also write the dropped questions, with their reasons")
    for name, field in Filter.model_fields.items():
        vote.add_argument(f"--{name.replace('_', '-')}", type=float, metavar="X", help=f"default: {field.default}")
    vote.add_argument("--recipe", help="take the task, the labels, the filter and the prompt from this recipe")
    add_overrides(vote, "task=mine.py:Sql")
    vote.set_defaults(handler=_filter)

    diagnose = commands.add_parser("diagnose", help="build a memory from any model's samples")
    diagnose.add_argument("--output", type=Path, required=True, metavar="DIR", help="for the memory and its report")
    diagnose.add_argument(
        "--recipe", help="take the task, the diagnostician, its prompts and the embedder from this recipe"
    )
    diagnose.add_argument("--diagnostician", metavar="MODEL", help="default: the recipe's, or else the paper's")
    diagnose.add_argument("--embedder", metavar="MODEL")
    diagnose.add_argument("--max-failures", type=int, metavar="N", help="diagnose this many, drawn at random")
    add_overrides(diagnose, "diagnostician.endpoint.url=http://localhost:8000/v1")
    verdicts = diagnose.add_mutually_exclusive_group()
    verdicts.add_argument("--verdict-column", metavar="NAME", help="says whether each response is right, or scores it")
    verdicts.add_argument("--ignore-verdicts", action="store_true", help="go by the gold answers or the majority")
    diagnose.add_argument("--pass-score", type=float, metavar="X", help="a lower score is a failure")
    diagnose.set_defaults(handler=_diagnose)

    for command in (vote, diagnose):
        command.add_argument("file", type=Path, metavar="FILE", help="a file, a folder or a data set on the Hub")
        reading = command.add_argument_group("reading FILE")
        several = {"action": "extend", "nargs": "+", "default": [], "metavar": "NAME"}
        reading.add_argument("--question-column", **several, help="several are joined")
        reading.add_argument("--response-column", **several, help="each holds a response or a list of them")
        reading.add_argument("--id-column", metavar="NAME", help="group rows by this, and not by their question")
        reading.add_argument("--requests", metavar="FILE", help="of an OpenAI or vLLM batch, if FILE has its results")
        for flag, options in SOURCE_FLAGS.items():
            reading.add_argument(flag, **options)
        gold = reading.add_mutually_exclusive_group()
        gold.add_argument("--answer-column", metavar="NAME", help="of the gold answers")
        gold.add_argument("--ignore-gold", action="store_true", help="go by the majority alone")
        reading.add_argument(
            "--answer-marker", action="append", default=[], metavar="TEXT", help="the answer follows this, on its line"
        )
        reading.add_argument("--answer-pattern", metavar="REGEX", help="its one group is the answer")
    diagnose.add_argument("other", type=Path, nargs="?", metavar="FILE", help="another model's, to compare with it")


def _flags(arguments: argparse.Namespace, settings: type[BaseModel]) -> dict[str, tuple[str, Any]]:
    return {f"--{name.replace('_', '-')}": (name, getattr(arguments, name)) for name in settings.model_fields}


def _filter(arguments: argparse.Namespace) -> None:
    source, output = arguments.file.expanduser(), arguments.output.expanduser()
    if output.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(f"--output {output} must end in one of {', '.join(OUTPUT_SUFFIXES)}.")
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(f"--output {output} is the file that is read, and would lose its dropped rows. Name another.")
    if output.resolve().is_relative_to(source.resolve()) and not (source / "scores.json").exists():
        raise InputError(f"--output {output} lies in the folder that is read, and would become a shard. Name another.")
    from diagevo.commands.filter import FilterOptions, filter_file

    options = validated(FilterOptions, {}, _flags(arguments, FilterOptions))
    filter_file(source, options, recipe_without_training(arguments.recipe, arguments.overrides), output)


def _diagnose(arguments: argparse.Namespace) -> None:
    flags = {
        "--diagnostician": ("diagnostician.name", arguments.diagnostician),
        "--embedder": ("embedder.name", arguments.embedder),
        "--max-failures": ("diagnosis.max_failures", arguments.max_failures),
    }
    overrides = ["memory.nearness=embedder"] * bool(arguments.embedder) + arguments.overrides
    recipe = validated(Recipe, recipe_without_training(arguments.recipe, overrides).model_dump(), flags)
    from diagevo.commands.diagnose import diagnose_files
    from diagevo.commands.samples import Grading

    reading = validated(Grading, {}, _flags(arguments, Grading))
    sources = [each.expanduser() for each in (arguments.file, arguments.other) if each]
    diagnose_files(sources, reading, recipe, arguments.output.expanduser())


def add_overrides(command: argparse.ArgumentParser, example: str) -> None:
    command.add_argument(
        "--set",
        dest="overrides",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help=f"override settings, such as {example}",
    )
