"""The arguments of `filter` and `diagnose`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diagevo.base.errors import InputError
from diagevo.cli.flags import add_overrides, validated
from diagevo.method.filtering import Filter
from diagevo.method.voting import MATH, Grader
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.schema import Recipe
from diagevo.store.user_files.rows import SUFFIXES

if TYPE_CHECKING:
    from diagevo.tools.samples import Sample


def add_commands(commands: Any) -> None:
    vote = commands.add_parser("filter", help="vote on your own samples, and filter them", allow_abbrev=False)
    vote.add_argument("--output", type=Path, required=True, metavar="FILE", help=", ".join(SUFFIXES))
    vote.add_argument("--all", action="store_true", help="also write the dropped questions, with their reasons")
    for name, field in Filter.model_fields.items():
        vote.add_argument(f"--{name.replace('_', '-')}", type=float, metavar="X", help=f"default: {field.default}")
    vote.set_defaults(handler=_filter)

    diagnose = commands.add_parser("diagnose", help="build a memory from any model's samples", allow_abbrev=False)
    diagnose.add_argument("--output", type=Path, required=True, metavar="DIR", help="for the memory and its report")
    diagnose.add_argument("--recipe", help="take the diagnostician, its prompts and the embedder from this recipe")
    diagnose.add_argument("--diagnostician", metavar="MODEL", help="default: the recipe's, or else the paper's")
    diagnose.add_argument("--embedder", metavar="MODEL")
    diagnose.add_argument("--max-failures", type=int, metavar="N", help="diagnose this many, drawn at random")
    add_overrides(diagnose, "diagnostician.endpoint.url=http://localhost:8000/v1")
    diagnose.set_defaults(handler=_diagnose)

    for command in (vote, diagnose):
        command.add_argument("file", type=Path, metavar="FILE", help="a row for each question or for each response")
        reading = command.add_argument_group("reading FILE")
        several = {"action": "extend", "nargs": "+", "default": [], "metavar": "NAME"}
        reading.add_argument("--question-column", **several, help="several are joined")
        reading.add_argument("--response-column", **several, help="each holds a response or a list of them")
        reading.add_argument("--id-column", metavar="NAME", help="group rows by this, and not by their question")
        gold = reading.add_mutually_exclusive_group()
        gold.add_argument("--answer-column", metavar="NAME", help="of the gold answers")
        gold.add_argument("--ignore-gold", action="store_true", help="go by the majority alone")
        reading.add_argument(
            "--answer-marker", action="append", default=[], metavar="TEXT", help="the answer follows this, on its line"
        )
        reading.add_argument("--answer-pattern", metavar="REGEX", help="its one group is the answer")


def _samples(arguments: argparse.Namespace, grader: Grader = MATH) -> "list[Sample]":
    from diagevo.tools.sample_columns import NamedColumns
    from diagevo.tools.samples import answer_patterns, read_samples

    names = arguments.question_column, arguments.response_column, arguments.answer_column, arguments.id_column
    patterns = answer_patterns(arguments.answer_marker, arguments.answer_pattern)
    return read_samples(arguments.file.expanduser(), NamedColumns(*names, arguments.ignore_gold), patterns, grader)


def _filter(arguments: argparse.Namespace) -> None:
    flags = {f"--{name.replace('_', '-')}": (name, getattr(arguments, name)) for name in Filter.model_fields}
    rule, source, output = validated(Filter, {}, flags), arguments.file.expanduser(), arguments.output.expanduser()
    if output.suffix.lower() not in SUFFIXES:
        raise InputError(f"--output {output} must end in one of {', '.join(SUFFIXES)}.")
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(f"--output {output} is the file that is read, and would lose its dropped rows. Name another.")
    from diagevo.tools.filter import filter_samples

    filter_samples(_samples(arguments), rule, output, arguments.all)


def _diagnose(arguments: argparse.Namespace) -> None:
    # A recipe needs a model to train, which a diagnosis never loads.
    source = arguments.recipe or {"model": {"name": "none"}, "subject": "mathematics"}
    flags = {
        "--diagnostician": ("diagnostician.name", arguments.diagnostician),
        "--embedder": ("embedder.name", arguments.embedder),
        "--max-failures": ("diagnosis.max_failures", arguments.max_failures),
    }
    settings = load_recipe(source, arguments.overrides).model_dump()
    settings["memory"]["enabled"] = True  # also with the recipe of a run that had none
    recipe = validated(Recipe, settings, flags)
    from diagevo.tools.diagnose import diagnose_samples

    samples = _samples(arguments, recipe.answers.grader())
    diagnose_samples(samples, arguments.file.expanduser(), recipe, arguments.output.expanduser())
