"""Reads and writes YAML 1.2, where 1e-6 is a number and a repeated key is an error. Reading has limits."""

import io
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.representer import SafeRepresenter

from diagevo.base.errors import InputError
from diagevo.base.files import open_text
from diagevo.base.limits import MAX_NESTING, MAX_RECIPE_BYTES, MAX_RECIPE_CHARACTERS, MAX_RECIPE_VALUES


def read_yaml(path: Path) -> Any:
    with open_text(path) as file:
        text = file.read(MAX_RECIPE_BYTES + 1)  # a pipe has no size to ask for
    if max(len(text), path.stat().st_size) > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is larger than a recipe's limit of {MAX_RECIPE_BYTES:,} bytes.")
    return parse_yaml(text, str(path))


def parse_yaml(text: str, origin: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # ruamel's warnings quote the text, which may hold a key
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

    def add(self, child: "_Size") -> None:
        self.values += child.values
        self.characters += child.characters
        self.depth = max(self.depth, child.depth + 1)


def _check_size(text: str, origin: str) -> None:
    """Check the limits on the parser's events, so that no alias is written out to be measured."""
    anchored: dict[str, _Size] = {}
    parents, whole = [_Size()], _Size()
    for event in YAML(typ="safe", pure=True).parse(text):
        place = f"{origin}, line {event.start_mark.line + 1}"
        if isinstance(event, events.CollectionEndEvent):
            node = parents.pop()
        elif isinstance(event, events.NodeEvent):
            node = _Size(event.anchor, characters=len(getattr(event, "value", "")))
            if isinstance(event, events.AliasEvent):
                if any(parent.anchor == event.anchor for parent in parents):
                    raise InputError(f"{place}: the alias *{event.anchor} contains itself.")
                node = anchored.get(event.anchor, node)
            whole.add(node)
        else:
            continue
        if isinstance(event, events.CollectionStartEvent):
            parents.append(node)
        else:
            parents[-1].add(node)
            if node.anchor:
                anchored[node.anchor] = node
        if len(parents) - 1 + node.depth > MAX_NESTING:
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
