"""Flags that set a field of some settings, and are named in the message when its value is wrong."""

import argparse
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from diagevo.base.errors import InputError
from diagevo.recipe.messages import complaint

S = TypeVar("S", bound=BaseModel)


def validated(kind: type[S], settings: dict[str, Any], flags: Mapping[str, tuple[str, Any]]) -> S:
    """`flags` holds each flag's dotted key and its value, or None where it was not given. They change `settings`."""
    for key, value in flags.values():
        if value is not None:
            *sections, name = key.split(".")
            section = settings
            for part in sections:
                section[part] = section.get(part) or {}
                section = section[part]
            section[name] = value
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        wrong = ".".join(part for part in problem["loc"] if isinstance(part, str))
        name = next((flag for flag, (key, _) in flags.items() if key == wrong), wrong)
        raise InputError(f"{name}: " * bool(name) + f"{complaint(problem, wrong)}.") from None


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
