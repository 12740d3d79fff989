"""One row of a user's data, whichever file it came from, and the values in its cells."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from itertools import chain, groupby
from typing import Any

from diagevo.base.errors import InputError, OptionError
from diagevo.base.limits import MAX_NESTING, MAX_ROW_CHARACTERS
from diagevo.store.user_files.json_rows import check_json_size, too_deep, too_large
from diagevo.store.user_files.tool_messages import is_about_tools, transcript

QUESTIONS = ("question", "problem", "prompt", "query")
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "model": "assistant", "bot": "assistant"}
_MAX_NAME_PARTS, _MAX_NESTED_COLUMNS = 4, 200
_MESSAGES = re.compile(r"""\s*\[\s*\{\s*['"](role|content|from)['"]""")
_NESTED = (dict, list, tuple)
_STRING = re.compile(r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?""", re.DOTALL)
_MAX_LITERAL_ITEMS = 100_000  # Python's parser takes hundreds of bytes for each


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Return a column's name in a form that is the same for "Final Answer", "final_answer" and "final.answer"."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


@dataclass(frozen=True)
class Row:
    place: str  # for messages: "questions.csv, line 7"
    cells: Mapping[str, Any]  # by `column_key`; an empty cell is left out
    may_have_decimal_commas: bool = False
    written: Mapping[str, Any] = field(default_factory=dict, compare=False)  # every cell, by its column's own name
    is_from_sheet: bool = False  # which has no types but text and perhaps numbers

    @classmethod
    def of(cls, place: str, pairs: "Mapping[str, Any] | Iterable[tuple[str, Any]]", commas: bool = False) -> "Row":
        cells: dict[str, Any] = {}
        written: dict[str, Any] = {}
        for name, value in pairs.items() if isinstance(pairs, Mapping) else pairs:
            value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's and PyTorch's
            written[str(name)] = value
            if not _is_empty(value) and cells.setdefault(column_key(str(name)), value) != value:
                raise InputError(f"{place}: two columns are named {name!r}, and they differ.")
        _check_size(place, cells)
        return cls(place, dict(_nested(cells, _MAX_NAME_PARTS - 1)) | cells, commas, written)


def filled_columns(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row.cells))


def _is_empty(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _nested(cells: Mapping[str, Any], levels: int) -> Iterator[tuple[str, Any]]:
    """Yield the cells within cells, under names such as `doc.question`."""
    for outer, cell in cells.items():
        if isinstance(cell, dict) and levels and len(cell) <= _MAX_NESTED_COLUMNS:
            inner = {column_key(f"{outer}.{name}"): value for name, value in cell.items() if not _is_empty(value)}
            yield from chain(_nested(inner, levels - 1), inner.items())


def chosen(source: object, kind: str, available: Sequence[str], name: str | None) -> str:
    """Return the split, subset or sheet that the user named, or the only one."""
    if name in available or (name is None and len(available) == 1):
        return name or available[0]
    fault = f"has no {kind} {name!r}" if name else f"has several {kind}s"
    option = "subset" if kind == "subset" else "split"
    raise OptionError(f"{source} {fault}. Choose one of {', '.join(available)}", option)


def _check_size(place: str, cells: dict[str, Any]) -> None:
    level, characters = list(cells.values()), 0
    for _ in range(MAX_NESTING):
        characters += sum(len(value) for value in level if isinstance(value, str | bytes))
        if characters > MAX_ROW_CHARACTERS:
            raise too_large(place)
        nested = (value.values() if isinstance(value, dict) else value for value in level if isinstance(value, _NESTED))
        if not (level := list(chain.from_iterable(nested))):
            return
    raise too_deep(place)


def clean_text(value: object) -> str:
    # Half of a surrogate pair, which JSON allows, can be neither stored nor tokenized.
    return str(value).replace("\r\n", "\n").encode(errors="replace").decode().strip()


def as_list(value: Any) -> list[Any] | None:
    """Return a cell's list, or None if it holds none. In a CSV cell, a list is JSON or what Python prints."""
    if isinstance(value, str) and re.match(r"\s*\[", value):
        value = parsed_cell(value)
    return value if type(value) is list else None


def parsed_cell(value: Any) -> Any:
    """Return the list or mapping that a cell of text spells out. Any other cell stays as it is."""
    if not isinstance(value, str) or not re.match(r"\s*[\[{]", value):
        return value
    check_json_size("A cell", value)
    with suppress(ValueError, RecursionError):
        return json.loads(value.strip())
    bare = _STRING.sub("s", value)
    # NumPy prints no commas, and Python would join its strings into one.
    if re.search(r"s\s+s", bare) or len(bare) > 3 * _MAX_LITERAL_ITEMS:
        return value
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):  # about LaTeX's backslashes
            found = ast.literal_eval(value.strip())
        if isinstance(found, list | dict):
            return found
    return value


def as_messages(cell: Any) -> Any:
    """Parse chat messages that a cell holds as text. Any other cell stays as it is."""
    return parsed_cell(cell) if isinstance(cell, str) and _MESSAGES.match(cell) else cell


def turns_in(cell: Any, row: Row, column: str) -> list[tuple[str, str]]:
    """Return the role and the text of each of a chat's messages. Any other cell has none."""
    turns = as_messages(cell)
    if type(turns) is not list or not all(isinstance(turn, dict) and {"role", "from"} & set(turn) for turn in turns):
        return []

    def role_of(turn: dict[str, Any]) -> str:
        role = str(turn.get("role") or turn.get("from"))
        return "assistant" if is_about_tools(turn) else _ROLES.get(role, role)

    said = []
    for role, adjacent in groupby(turns, role_of):
        if any(map(is_about_tools, messages := list(adjacent))):  # an agent's calls and results are one reply
            said.append((role, clean_text(transcript(messages, lambda value: text_in(value, row, column)))))
        else:
            said += [(role, text_in(turn.get("value", turn), row, column)) for turn in messages]
    return said


def question_in(cell: Any, row: Row, column: str, with_system: bool = False) -> str:
    """Return a cell's text. A chat's question is all of it up to the user's last message."""
    turns = [turn for turn in turns_in(cell, row, column) if with_system or turn[0] != "system"]
    while turns and turns[-1][0] == "assistant":
        turns.pop()
    if len(turns) > 1:
        return "\n\n".join(f"{role.title()}: {text}" for role, text in turns)
    return turns[0][1] if turns else text_in(cell, row, column, "user")


def text_in(value: Any, row: Row, column: str, role: str = "assistant") -> str:
    """Return the text of a string, a number or a message. Of a list of messages, the last by `role` counts."""
    value = as_messages(value)
    messages = value if type(value) is list else [value]
    if any(isinstance(each, dict) and "role" in each and is_about_tools(each) for each in messages):
        return dict(turns_in(messages, row, column)).get(role, "")
    if type(value) is list and value and all(isinstance(item, dict) for item in value):
        value = next((item for item in reversed(value) if item.get("role", role) == role), value)
    if isinstance(value, dict):
        value = next((value[key] for key in ("content", "text") if key in value), value)
        if type(value) is list and all(isinstance(part, dict) for part in value):  # text, images and reasoning
            value = "".join(str(part.get("text") or "") for part in value if part.get("type") != "reasoning")
    if hasattr(value, "isoformat") or isinstance(value, timedelta):
        raise InputError(
            f"{row.place}: {column!r} is the date or time {value}. A spreadsheet makes one of text such as 1/2. "
            "Format the column as text, and type the cell again."
        )
    if value is not None and not isinstance(value, str) and not hasattr(value, "as_integer_ratio"):
        raise InputError(f"{row.place}: {column!r} must be text or a number, or messages with a 'content'.")
    return "" if value is None else clean_text(value)
