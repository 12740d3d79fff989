"""Reads a recipe from YAML: bundled names, `extends:` and `--set`."""

import os
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from diagevo.base.errors import InputError
from diagevo.base.files import FORMAT_VERSION, MANIFEST, MARKER, RECIPE, bundled_folder, check_version
from diagevo.base.limits import MAX_RECIPE_ANCESTORS
from diagevo.base.secrets import without_secret_flags
from diagevo.recipe.messages import Layers, explain, takes_text
from diagevo.recipe.releases import Start
from diagevo.recipe.schema import Recipe
from diagevo.recipe.yaml_text import dump_yaml, parse_yaml, read_yaml

RecipeSource = str | os.PathLike[str] | Mapping[str, Any]

RELEASED = "released"  # marks a published recipe that names plug-ins

_SUFFIXES = (".yaml", ".yml")
_BUNDLED = bundled_folder("recipes")
# What a run did before each of these keys existed, where a default or a bundled recipe now says otherwise.
_EARLIER_VALUES: dict[str, Any] = {
    "challenger.importance_cap": None,
    "solver.importance_cap": None,
    "voting.candidates_per_cause": 4,
    "publish.weights": "fp32",
    "runtime.check_memory": False,
    "runtime.cpu_precision": "fp32",
}
# `cpu-demo` had other values for these before `runtime.cpu_precision` existed.
_CHANGED_IN_A_RECIPE = ("lora", "challenger.learning_rate", "solver.learning_rate")

_KEY_VARIABLES = [
    f"{section}.api_key_variable" for section in ("diagnostician.endpoint", "embedder.endpoint", "evaluation.judge")
]


def bundled_names() -> list[str]:
    paths = (path.relative_to(_BUNDLED) for path in _BUNDLED.rglob("*.yaml"))
    return sorted(path.with_suffix("").as_posix() for path in paths if path.parts[0] != "accelerate_configs")


def locate(source: str | os.PathLike[str], folder: Path = Path()) -> Path:
    """Find a file, relative to `folder`, or else a bundled recipe."""
    name = os.fspath(source)
    path = folder / os.path.expanduser(name)  # noqa: PTH111 (`Path.expanduser` raises for an unknown user)
    if os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` raises for a name that is too long)
        return path
    if name in bundled_names():
        return _BUNDLED / f"{name}.yaml"
    siblings = [name + suffix for suffix in _SUFFIXES if os.path.isfile(f"{path}{suffix}")]  # noqa: PTH113
    nearest = siblings or get_close_matches(Path(name).stem, bundled_names(), n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"{name!r} is neither a file nor a bundled recipe.{hint} Bundled: {', '.join(bundled_names())}.")


def load_recipe(source: RecipeSource, overrides: Iterable[str] = (), kept: Mapping[str, Any] | None = None) -> Recipe:
    """Read and validate a recipe.

    `kept` holds values by dotted key. They replace defaults and those of bundled recipes, but none of the user's.
    """
    if isinstance(overrides, str):
        raise InputError("overrides takes a list of 'key=value' strings, not one string.")
    layers = _inherit("the recipe", dict(source), Path(), ()) if isinstance(source, Mapping) else _read(locate(source))
    bundled = sum(Path(origin).is_relative_to(_BUNDLED) for origin, _ in layers)
    released = {origin for origin, settings in layers if settings.pop(RELEASED, False)}
    layers.insert(bundled, ("the run's stored recipe", _nested(kept or {})))
    layers += [("--set", _override(text)) for text in overrides]
    merged: dict[str, Any] = {}
    for _, layer in layers:
        merged = _merge(merged, layer)
    try:
        recipe = Recipe.model_validate(merged)
    except ValidationError as error:
        raise InputError(explain(error, layers)) from None
    _refuse_what_a_release_names(recipe, layers, released)
    return recipe


def _refuse_what_a_release_names(recipe: Recipe, layers: Layers, released: set[str]) -> None:
    settings = recipe.model_dump()
    for key in (*recipe.plugins, *_KEY_VARIABLES):
        name, set_by = _value_at(settings, key), [origin for origin, layer in layers if _value_at(layer, key)]
        if not name or not set_by or set_by[-1] not in released:
            continue
        if key in _KEY_VARIABLES:
            raise InputError(
                f"{set_by[-1]} comes from a release and asks for one of your keys. If you trust its endpoint, name "
                f"the variable yourself: --set {key}=NAME."
            )
        raise InputError(
            f"{set_by[-1]} comes from a release and names the plug-in {name!r}. Code that a release names is never "
            f"run. If you have that code and trust it, name it yourself: --set {key}=FILE.py:NAME."
        )


def is_recipe_of_a_run(path: Path) -> bool:
    return path.name == RECIPE and (path.parent / MARKER).exists()


def with_earlier_values(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a stored recipe's settings with what its run did about the keys that were added since."""
    settings = _merge(_nested(_EARLIER_VALUES), stored)
    if _value_at(stored, "start.publish_text") is not None:
        return settings
    # Until that key was added, OPENAI_API_KEY was written out as a default, and `stopping` needed no validation file.
    unsafe = [key for key in _KEY_VARIABLES if _value_at(stored, key) == "OPENAI_API_KEY"]
    if not _value_at(stored, "stopping.validation"):
        unsafe.append("stopping")
    return _merge(settings, _nested(dict.fromkeys(unsafe)))


def _value_at(settings: Any, key: str) -> Any:
    for name in key.split("."):
        settings = settings.get(name) if isinstance(settings, Mapping) else None
    return settings


def values_to_keep(stored_recipe: Path) -> dict[str, Any]:
    """Return the earlier values that a run has gone by, so that a new default does not change it midway."""
    try:
        stored = with_earlier_values(written := read_settings(stored_recipe))
        own = ["runtime.cpu_precision", *(() if "cpu_precision" in written["runtime"] else _CHANGED_IN_A_RECIPE)]
        kept = {key: reduce(getitem, key.split("."), stored) for key in own}
    except (InputError, LookupError, TypeError):  # the run has not begun, or its stages' records must speak for it
        return {}
    return kept | {key: was for key, was in _EARLIER_VALUES.items() if _merge(stored, _nested({key: was})) == stored}


def _read(path: Path, children: tuple[Path, ...] = ()) -> list[tuple[str, dict[str, Any]]]:
    """Return the settings of the file and of its ancestors, each with its origin, the oldest first."""
    if path.resolve() in children:
        raise InputError(f"{path} extends itself: {' -> '.join(file.name for file in (*children, path))}.")
    settings = read_settings(path)
    if is_recipe_of_a_run(path):  # the earliest lack their version
        settings.setdefault("format_version", FORMAT_VERSION)
    layers = _inherit(str(path), settings, path.parent, (*children, path.resolve()))
    if settings.get(RELEASED) or _lies_in_a_release(path):  # then so does whatever it extends
        return [(origin, {**layer, RELEASED: True}) for origin, layer in layers]
    return layers


def _lies_in_a_release(path: Path) -> bool:
    """A release's author can leave out its mark, but not choose where it is downloaded to."""
    in_hub_cache = re.search(r"/(models|datasets)--[^/]+/(snapshots|blobs)/", path.absolute().as_posix())
    downloaded_to_a_folder = (path.parent / ".cache/huggingface/download" / f"{path.name}.metadata").exists()
    return bool(in_hub_cache) or downloaded_to_a_folder or (path.parent / MANIFEST).exists()


def read_settings(path: Path) -> dict[str, Any]:
    """Read one file as it stands: `extends` is not followed, and nothing is validated."""
    settings = read_yaml(path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold 'key: value' lines, but " + ("is empty." if not settings else "does not."))
    return settings


def _inherit(
    origin: str, settings: dict[str, Any], folder: Path, lineage: tuple[Path, ...]
) -> list[tuple[str, dict[str, Any]]]:
    if "format_version" in settings:  # a stored recipe
        check_version(settings.pop("format_version"), origin)
        settings = settings if "extends" in settings else with_earlier_values(settings)
    if len(lineage) > MAX_RECIPE_ANCESTORS:
        raise InputError(f"{origin}: extends: the chain is longer than the limit of {MAX_RECIPE_ANCESTORS} recipes.")
    parent = settings.pop("extends", None)
    if parent is None:
        return [(origin, settings)]
    if not isinstance(parent, str):
        raise InputError(f"{origin}: extends = {parent!r}: must be one file or bundled recipe name.")
    try:
        path = locate(parent, folder)
    except InputError as error:
        raise InputError(f"{origin}: extends: {error}") from None
    return [*_read(path, lineage), (origin, settings)]


def _override(text: str) -> dict[str, Any]:
    key, equals, written = (part.strip() for part in text.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(f"--set {text!r}: write key=value, such as solver.learning_rate=2e-6.")
    # A prompt is full of colons and braces, so text is taken as it stands unless it is quoted.
    quoted = len(written) > 1 and written[0] == written[-1] and written[0] in "'\""
    literal = takes_text(key) and written != "null" and not quoted
    return _nested({key: text.partition("=")[2] if literal else parse_yaml(written, f"--set {key}")})


def _nested(by_dotted_key: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in by_dotted_key.items():
        for name in reversed(key.split(".")):
            value = {name: value}
        settings = _merge(settings, value)
    return settings


def _merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        both_sections = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge(base[key], value) if both_sections else value
    return merged


def dump_recipe(recipe: Recipe) -> str:
    """Write out every setting, as a recipe that stands alone."""
    settings = recipe.model_dump()
    settings["runtime"]["vllm"]["arguments"] = without_secret_flags(recipe.runtime.vllm.arguments)
    return dump_yaml({"format_version": FORMAT_VERSION, **settings})


def recipe_without_training(source: RecipeSource | None, overrides: Iterable[str] = ()) -> Recipe:
    """Read a recipe for work that loads no model to train. It need not name one, and its memory is always on."""
    recipe = load_recipe(source or {"subject": "mathematics"}, overrides, kept={"model.name": "none"})
    memory = recipe.memory.model_copy(update={"enabled": True})
    return recipe.model_copy(update={"memory": memory, "start": Start()})
