"""Reads a recipe from YAML: bundled names, `extends:` and `--set`."""

import io
import os
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.representer import SafeRepresenter

from diagevo.bundled import bundled_folder
from diagevo.errors import InputError
from diagevo.recipe import Recipe
from diagevo.recipe_errors import explain, takes_text

RecipeSource = str | os.PathLike[str] | Mapping[str, Any]

_SUFFIXES = (".yaml", ".yml")
_BUNDLED = bundled_folder("recipes")


def bundled_names() -> list[str]:
    paths = (path.relative_to(_BUNDLED) for path in _BUNDLED.rglob("*.yaml"))
    return sorted(path.with_suffix("").as_posix() for path in paths if path.parts[0] != "accelerate_configs")


def locate(source: str | os.PathLike[str], folder: Path = Path()) -> Path:
    """A file, relative to `folder`, or else a bundled recipe."""
    name = os.fspath(source)
    path = folder / Path(name).expanduser()
    if path.is_file():
        return path
    if name in bundled_names():
        return _BUNDLED / f"{name}.yaml"
    siblings = [name + suffix for suffix in _SUFFIXES if Path(f"{path}{suffix}").is_file()]
    nearest = siblings or get_close_matches(Path(name).stem, bundled_names(), n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"{name!r} is neither a file nor a bundled recipe.{hint} Bundled: {', '.join(bundled_names())}.")


def load_recipe(source: RecipeSource, overrides: Iterable[str] = ()) -> Recipe:
    if isinstance(overrides, str):
        raise InputError("overrides takes a list of 'key=value' strings, not one string.")
    layers = _inherit("the recipe", dict(source), Path(), ()) if isinstance(source, Mapping) else _read(locate(source))
    layers += [("--set", _override(text)) for text in overrides]
    merged: dict[str, Any] = {}
    for _, layer in layers:
        merged = _merge(merged, layer)
    try:
        return Recipe.model_validate(merged)
    except ValidationError as error:
        raise InputError(explain(error, layers)) from None


def _read(path: Path, children: tuple[Path, ...] = ()) -> list[tuple[str, dict[str, Any]]]:
    """The settings of the file and of its ancestors, each with its origin, the oldest first."""
    if path.resolve() in children:
        raise InputError(f"{path} extends itself: {' -> '.join(file.name for file in (*children, path))}.")
    return _inherit(str(path), read_settings(path), path.parent, (*children, path.resolve()))


def read_settings(path: Path) -> dict[str, Any]:
    """One file as it stands: `extends` is not followed, and nothing is validated."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    settings = _parse(_decode(content, path), str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold 'key: value' lines, but " + ("is empty." if not settings else "does not."))
    return settings


def _inherit(
    origin: str, settings: dict[str, Any], folder: Path, lineage: tuple[Path, ...]
) -> list[tuple[str, dict[str, Any]]]:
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


def _decode(content: bytes, path: Path) -> str:
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return content.decode(encoding).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None


def _parse(text: str, origin: str) -> Any:
    # YAML 1.2, where 1e-6 is a number and a repeated key is an error.
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(part for part in (error.context, error.problem) if part)
        raise InputError(f"{origin}{line}: not valid YAML: {problem}.{_invisible_fault(text)}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}.") from None


def _invisible_fault(text: str) -> str:
    for number, line in enumerate(text.split("\n"), 1):
        if found := re.match(r" *([\t\u00a0])|[^:]*:(\u00a0)", line):
            character = "tab" if found[1] == "\t" else "no-break space"
            return f" Line {number} has a {character} where YAML needs a space."
    return ""


def _override(text: str) -> dict[str, Any]:
    key, equals, written = (part.strip() for part in text.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(f"--set {text!r}: write key=value, such as solver.learning_rate=2e-6.")
    # A prompt is full of colons and braces, so text is taken as it stands unless it is quoted.
    quoted = len(written) > 1 and written[0] == written[-1] and written[0] in "'\""
    literal = takes_text(key) and written != "null" and not quoted
    value: Any = text.partition("=")[2] if literal else _parse(written, f"--set {key}")
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


def _merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        both_sections = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge(base[key], value) if both_sections else value
    return merged


class _Representer(SafeRepresenter):
    """Writes 1.0e-06 for 1e-06, which YAML 1.1 readers such as PyYAML take for text."""

    def represent_float(self, data: float) -> Any:
        text = repr(data)
        return self.represent_scalar("tag:yaml.org,2002:float", text if "." in text else text.replace("e", ".0e"))

    def represent_str(self, data: str) -> Any:
        # A block is easiest to read, but only double quotes keep every character.
        readable = data.replace("\n", "").isprintable() and data == data.lstrip()
        style = '"' if not readable else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)


_Representer.add_representer(float, _Representer.represent_float)
_Representer.add_representer(str, _Representer.represent_str)


def dump_recipe(recipe: Recipe) -> str:
    """Every setting, as a recipe that stands alone."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width = False, 100_000  # folding a long line can change its white space
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(recipe.model_dump(), text)
    return text.getvalue()
