"""Reads a recipe from YAML: bundled names, `extends:` and `--set`."""

import os
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from diagevo.base.errors import InputError
from diagevo.base.files import FORMAT_VERSION, MANIFEST, MARKER, RECIPE, bundled_folder, check_version
from diagevo.base.limits import MAX_RECIPE_ANCESTORS
from diagevo.base.secrets import without_secret_flags
from diagevo.recipe import migrations
from diagevo.recipe.changes import merged, nested, value_at
from diagevo.recipe.messages import Layers, explain, takes_text
from diagevo.recipe.models import KEY_VARIABLES
from diagevo.recipe.plugins import setting_of
from diagevo.recipe.releases import Start
from diagevo.recipe.schema import Recipe
from diagevo.recipe.yaml_text import dump_yaml, parse_yaml, read_settings

RecipeSource = str | os.PathLike[str] | Mapping[str, Any]

RELEASED = "released"  # marks a published recipe that names plug-ins

_TEACHERS_URL = "teacher.endpoint.url"
_SUFFIXES = (".yaml", ".yml")
_BUNDLED = bundled_folder("recipes")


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
    layers.insert(bundled, ("the run's stored recipe", nested(kept or {})))
    layers += [("--set", _override(text)) for text in overrides]
    try:
        recipe = Recipe.model_validate(reduce(merged, (layer for _, layer in layers)))
    except ValidationError as error:
        raise InputError(explain(error, layers)) from None
    _refuse_what_a_release_names(recipe, layers, released)
    return recipe


def _refuse_what_a_release_names(recipe: Recipe, layers: Layers, released: set[str]) -> None:
    settings = recipe.model_dump()
    for key in (*map(setting_of, recipe.plugins), *KEY_VARIABLES, _TEACHERS_URL):
        name, set_by = value_at(settings, key), [origin for origin, layer in layers if value_at(layer, key)]
        if not name or not set_by or set_by[-1] not in released:
            continue
        if key == _TEACHERS_URL:
            raise InputError(
                f"{set_by[-1]} comes from a release, and would send your questions to {name}. If you trust that "
                f"endpoint, name it yourself: --set {key}=URL."
            )
        if key in KEY_VARIABLES:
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


def _read(path: Path, children: tuple[Path, ...] = ()) -> list[tuple[str, dict[str, Any]]]:
    """Return the settings of the file and of its ancestors, each with its origin, the oldest first."""
    if path.resolve() in children:
        raise InputError(f"{path} extends itself: {' -> '.join(file.name for file in (*children, path))}.")
    settings = read_settings(path)
    layers = _inherit(str(path), settings, path.parent, (*children, path.resolve()), is_recipe_of_a_run(path))
    if settings.get(RELEASED) or _lies_in_a_release(path):  # then so does whatever it extends
        return [(origin, {**layer, RELEASED: True}) for origin, layer in layers]
    return layers


def _lies_in_a_release(path: Path) -> bool:
    """A release's author can leave out its mark, but not choose where it is downloaded to."""
    in_hub_cache = re.search(r"/(models|datasets)--[^/]+/(snapshots|blobs)/", path.absolute().as_posix())
    downloaded_to_a_folder = (path.parent / ".cache/huggingface/download" / f"{path.name}.metadata").exists()
    return bool(in_hub_cache) or downloaded_to_a_folder or (path.parent / MANIFEST).exists()


def _inherit(
    origin: str, settings: dict[str, Any], folder: Path, lineage: tuple[Path, ...], is_stored: bool = False
) -> list[tuple[str, dict[str, Any]]]:
    if "extends" not in settings and (is_stored or "format_version" in settings):
        settings = migrations.recipe(settings, origin)
    check_version(settings.pop("format_version", FORMAT_VERSION), origin)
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
    return nested({key: text.partition("=")[2] if literal else parse_yaml(written, f"--set {key}")})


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
