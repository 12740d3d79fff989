"""Says what is wrong with a recipe: where, which key, which value, and the nearest valid key."""

import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from diagevo.base.errors import InputError
from diagevo.base.secrets import HIDDEN, for_logs, is_secret_name
from diagevo.recipe.changes import merged, nested
from diagevo.recipe.misspellings import meant_keys
from diagevo.recipe.schema import Recipe

Layers = Sequence[tuple[str, Mapping[str, Any]]]

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)


def _walk(section: type[BaseModel], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, field in section.model_fields.items():
        yield prefix + name, field.annotation
        for child in _sections(field.annotation):
            yield from _walk(child, f"{prefix}{name}.")


@cache
def valid_keys() -> dict[str, Any]:
    """Return every dotted key, with its type."""
    return dict(_walk(Recipe, ""))


def takes_text(key: str) -> bool:
    annotation = valid_keys().get(key)
    options = get_args(annotation) if type(None) in get_args(annotation) else (annotation,)
    return any((get_args(option)[0] if get_origin(option) is Annotated else option) is str for option in options)


def explain(error: ValidationError, layers: Layers) -> str:
    lines = dict.fromkeys(_explain_one(problem, layers) for problem in error.errors(include_url=False))
    return next(iter(lines)) if len(lines) == 1 else "the recipe has several faults:\n  " + "\n  ".join(lines)


def _explain_one(problem: Mapping[str, Any], layers: Layers) -> str:
    path, value, kind = list(problem["loc"]), problem["input"], problem["type"]
    if kind == "invalid_key":
        path.pop()
        message = "is not a key; keys are words"
    elif kind == "extra_forbidden":
        # Follow a misspelt section down to the key that the user wrote.
        while isinstance(value, Mapping) and len(value) == 1 and len(path) < 8:
            [(name, value)] = value.items()
            path.append(str(name))
        message = _unknown(_schema_key(path))
    else:
        while path and _schema_key(path) not in valid_keys():  # drop the name of a union's branch
            path.pop()
        message = _complaint(problem, _schema_key(path))
    origin = next((origin for origin, layer in reversed(layers) if _has(layer, path)), layers[-1][0])
    if kind == "missing":
        origin = next(origin for origin, _ in reversed(layers) if origin != "--set")
    shown = "" if kind == "missing" or (kind == "value_error" and isinstance(value, Mapping)) else _shown(value, path)
    return ": ".join(part for part in (origin, " = ".join(filter(None, (_dotted(path), shown))), message) if part) + "."


def _unknown(key: str) -> str:
    match meant_keys(key, [*valid_keys(), "extends"]):
        case [meant] if meant == key:
            return "unknown key. In a file, write each part of a dotted key as a nested section"
        case [meant]:
            return f"unknown key. The nearest valid key is {meant}"
        case [first, second]:
            return f"unknown key. The nearest valid keys are {first} and {second}"
    section = key.rpartition(".")[0]
    passed_on = [name for name in (f"{section}.trl", f"{section}.peft") if name in valid_keys()]
    hint = "".join(f" A library's own option goes under {name}." for name in passed_on)
    return f"unknown key.{hint} The manual's page recipe-keys.md lists all keys"


def _shown(value: Any, path: Sequence[Any]) -> str:
    """Show a value. Secrets are hidden before it is shortened, because a part of a key would not be recognised."""
    if any(is_secret_name(str(part).removesuffix("_variable")) for part in path):
        return HIDDEN
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_SHORT.repr(key)}: ..." for key in list(value)[:4]) + "}"
    return _SHORT.repr(for_logs(value) if isinstance(value, str) else value)


def _complaint(problem: Mapping[str, Any], key: str) -> str:
    children = [valid for valid in valid_keys() if valid.rpartition(".")[0] == key]
    match problem["type"]:
        case "missing":
            return f"is required. Set {children[0]}" if children else "is required"
        case "model_type":
            return f"must be a section of keys, such as {children[0]}"
        case "value_error":
            return str(problem["ctx"]["error"])
        case "int_type" | "float_type" if re.fullmatch(r"'[-+\d.e]+'", repr(problem["input"])):
            return "must be a number; remove the quotes"
        case "string_type":
            return "must be text; put it in quotes"
        case _:
            return re.sub(r"^\w+ should", "must", problem["msg"])


def _schema_key(path: Sequence[Any]) -> str:
    return ".".join(part for part in path if isinstance(part, str))


def _dotted(path: Sequence[Any]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def _has(layer: Any, path: Sequence[Any]) -> bool:
    for part in path:
        if not isinstance(layer, Mapping):
            return isinstance(layer, list)
        if part not in layer:
            return False
        layer = layer[part]
    return True


S = TypeVar("S", bound=BaseModel)


def validated(kind: type[S], settings: dict[str, Any], flags: Mapping[str, tuple[str, Any]]) -> S:
    """Validate `settings` with the flags applied. Each flag has a dotted key, and a value or None."""
    given = nested({key: value for key, value in flags.values() if value is not None})
    try:
        return kind.model_validate(merged(settings, given))
    except ValidationError as error:
        problem = error.errors()[0]
        wrong = _schema_key(problem["loc"])
        name = next((flag for flag, (key, _) in flags.items() if key == wrong), wrong)
        raise InputError(f"{name}: " * bool(name) + f"{_complaint(problem, wrong)}.") from None
