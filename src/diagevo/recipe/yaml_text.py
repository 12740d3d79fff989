"""YAML in and out: version 1.2, where 1e-6 is a number and a repeated key is an error, and within limits."""

import io
import json
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.representer import SafeRepresenter

from diagevo.base.errors import InputError
from diagevo.base.limits import MAX_NESTING, MAX_RECIPE_BYTES, MAX_RECIPE_CHARACTERS, MAX_RECIPE_VALUES


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_RECIPE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is larger than a recipe's limit of {MAX_RECIPE_BYTES:,} bytes.")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    return parse_yaml(text, str(path))


def parse_yaml(text: str, origin: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # ruamel's quote the text, which may hold a key
            _check_size(text, origin)
            return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(part for part in (error.context, error.problem) if part)
        problem = re.sub(r'(?s)(found duplicate key ".*?") with value .*', r"\1", problem)[:300]
        raise InputError(f"{origin}{line}: not valid YAML: {problem}.{_invisible_fault(text)}") from None
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError, OverflowError, RecursionError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).partition(chr(10))[0][:300]}.") from None


@dataclass
class _Size:
    anchor: str | None = None
    values: int = 1
    characters: int = 0
    depth: int = 0


def _check_size(text: str, origin: str) -> None:
    """On the parser's events, where an alias is not yet written out."""
    anchored: dict[str, _Size] = {}
    around, whole = [_Size()], _Size()
    for event in YAML(typ="safe", pure=True).parse(text):
        place = f"{origin}, line {event.start_mark.line + 1}"
        added = _Size(getattr(event, "anchor", None), characters=len(getattr(event, "value", "")))
        if isinstance(event, events.AliasEvent):
            if any(each.anchor == event.anchor for each in around):
                raise InputError(f"{place}: the alias *{event.anchor} contains itself.")
            added = anchored.get(event.anchor, added)
        if isinstance(event, events.NodeEvent):
            whole.values, whole.characters = whole.values + added.values, whole.characters + added.characters
        if isinstance(event, events.CollectionStartEvent):
            around.append(added)
        elif isinstance(event, events.NodeEvent | events.CollectionEndEvent):
            added = around.pop() if isinstance(event, events.CollectionEndEvent) else added
            parent = around[-1]
            parent.values, parent.characters = parent.values + added.values, parent.characters + added.characters
            parent.depth = max(parent.depth, added.depth + 1)
            anchored.update({added.anchor: added} if added.anchor else {})
        if len(around) - 1 + added.depth > MAX_NESTING:
            raise InputError(f"{place}: nested too deeply; the limit is {MAX_NESTING} levels.")
        if whole.values > MAX_RECIPE_VALUES or whole.characters > MAX_RECIPE_CHARACTERS:
            raise InputError(
                f"{place}: with its aliases written out, this passes a recipe's limit of {MAX_RECIPE_VALUES:,} values "
                f"or {MAX_RECIPE_CHARACTERS:,} characters."
            )


def _invisible_fault(text: str) -> str:
    for number, line in enumerate(text.split("\n"), 1):
        if found := re.match(r" *([\t\u00a0])|[^:]*:(\u00a0)", line):
            character = "tab" if found[1] == "\t" else "no-break space"
            return f" Line {number} has a {character} where YAML needs a space."
    return ""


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


def dump_yaml(content: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width = False, 100_000  # folding a long line can change its white space
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(content, text)
    return text.getvalue()
