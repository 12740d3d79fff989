"""Reads and writes YAML 1.2, where 1e-6 is a number and a repeated key is an error. Reading has limits."""

import io
import re
import warnings
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.representer import SafeRepresenter

from diagevo.base.errors import InputError
from diagevo.base.files import open_text
from diagevo.base.limits import MAX_NESTING, MAX_RECIPE_BYTES, MAX_RECIPE_CHARACTERS, MAX_RECIPE_VALUES


def read_settings(path: Path) -> dict[str, Any]:
    """Read one recipe as it stands: `extends` is not followed, and nothing is validated."""
    with open_text(path) as file:
        text = file.read(MAX_RECIPE_BYTES + 1)  # a pipe has no size to ask for
    if max(len(text), path.stat().st_size) > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is larger than a recipe's limit of {MAX_RECIPE_BYTES:,} bytes.")
    settings = parse_yaml(text, str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold 'key: value' lines, but " + ("is empty." if not settings else "does not."))
    return settings


def parse_yaml(text: str, origin: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # ruamel's warnings quote the text, which may hold a key
            yaml = YAML(typ="safe", pure=True)
            yaml.max_depth = MAX_NESTING + 1
            document = yaml.compose(text)
            if document is None:
                return None
            _check_size(document, origin)
            return yaml.constructor.construct_document(document)
    except MaxDepthExceededError as error:
        raise _too_deep(f"{origin}, line {error.problem_mark.line + 1}") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(part for part in (error.context, error.problem) if part)
        problem = re.sub(r'(?s)(found duplicate key ".*?") with value .*', r"\1", problem)[:300]
        raise InputError(f"{origin}{line}: not valid YAML: {problem}.{_invisible_fault(text)}") from None
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError, OverflowError, RecursionError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).partition(chr(10))[0][:300]}.") from None


def _too_deep(place: str) -> InputError:
    return InputError(f"{place}: nested too deeply; the limit is {MAX_NESTING} levels.")


def _check_size(document: Any, origin: str) -> None:
    """Walk the document as if its aliases were written out, but no further than the limits."""
    pending, values, characters = [(document, 0)], 1, 0
    while pending:
        node, depth = pending.pop()
        place = f"{origin}, line {node.start_mark.line + 1}"
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        elif depth == MAX_NESTING:  # also an alias that contains itself
            raise _too_deep(place)
        else:
            children = list(chain.from_iterable(node.value)) if isinstance(node, MappingNode) else node.value
            pending += [(child, depth + 1) for child in children]
            values += len(children)
        if values > MAX_RECIPE_VALUES or characters > MAX_RECIPE_CHARACTERS:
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
