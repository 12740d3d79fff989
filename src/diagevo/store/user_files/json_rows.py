"""Reads JSON objects that stand one after another or in an array, holding only a few rows' worth of text at a time.

The streaming libraries refuse NaN and a byte-order mark between joined files, or lose a number's spelling.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from diagevo.base.errors import InputError
from diagevo.base.limits import MAX_NESTING, MAX_ROW_CHARACTERS, MAX_ROW_CONTAINERS

_SPACE = re.compile(r"[\s\ufeff]+")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_CHUNK = 1 << 21  # characters
_LONGEST_TOKEN = 16  # an error this near to the end of the text may be a literal or an escape that was cut in two
# An array's punctuation leads from one state to the next.
_NEXT_STATE = {
    ("outside", "["): "opened",
    ("opened", "]"): "outside",
    ("after item", ","): "after comma",
    ("after item", "]"): "outside",
}


def too_large(place: str) -> InputError:
    return InputError(f"{place}: the row is larger than the limit of {MAX_ROW_CHARACTERS:,} characters, or never ends.")


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: nested too deeply; the limit is {MAX_NESTING} levels.")


class _Repeats(dict[str, Any]):
    """A JSON object that has a key twice."""

    pairs: list[tuple[str, Any]]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        found = _Repeats(found)
        found.pairs = pairs
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=str, parse_int=str)  # numbers keep their spelling


def json_rows(path: Path, file: TextIO) -> Iterator[tuple[str, Iterable[tuple[str, Any]]]]:
    """Yield each row's place in the file, and its cells."""
    text, start, line = "", 0, 1
    state, item = "outside", 0
    has_more, is_cut = True, False
    while True:
        if has_more and (is_cut or len(text) - start < _CHUNK // 2):
            more = file.read(_CHUNK)
            text, start, has_more, is_cut = text[start:] + more, 0, bool(more), False
        if state == "outside" and start == len(text):
            return
        if space := _SPACE.match(text, start):
            end = space.end()
        elif next_state := _NEXT_STATE.get((state, text[start : start + 1])):
            state, end = next_state, start + 1
        elif state == "after item":
            raise InputError(f"{path}, line {line}: not JSON: Expecting ',' or the ']' that ends the list.")
        elif decoded := _decode(text, start, path, line, has_more):
            (row, end), place = decoded, f"{path}, line {line}"
            if state != "outside":
                item = 1 if state == "opened" else item + 1
                state, place = "after item", f"{path}, item {item}"
            if not isinstance(row, dict):
                raise InputError(f'{place}: a row must be an object, such as {{"question": "...", "answer": "..."}}.')
            yield place, row.pairs if isinstance(row, _Repeats) else row.items()
        else:
            end, is_cut = start, True
        line += text.count("\n", start, end)
        start = end


def _decode(text: str, start: int, path: Path, line: int, has_more: bool) -> tuple[Any, int] | None:
    """Return the value that begins at `start` and the position of its end, or None if it goes on past the text."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        if has_more and (error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN > len(text)):
            check_json_size(f"{path}, line {line}", text[start:])
            return None
        check_json_size(f"{path}, line {line}", text[start : error.pos])
        line += text.count("\n", start, error.pos)
        hint = " In JSON, a LaTeX backslash is written twice." if "escape" in error.msg else ""
        raise InputError(f"{path}, line {line}: not JSON: {error.msg.removesuffix(' at')}.{hint}") from None
    except RecursionError:
        raise too_deep(f"{path}, line {line}") from None
    if end - start > MAX_ROW_CHARACTERS:
        raise too_large(f"{path}, line {line}")
    return value, end


def check_json_size(place: str, text: str) -> None:
    if len(text) > MAX_ROW_CHARACTERS:
        raise too_large(place)
    if len(text) > MAX_ROW_CONTAINERS and sum(map(_STRING.sub("", text).count, "[{")) > MAX_ROW_CONTAINERS:
        raise InputError(f"{place}: the row is larger than the limit of {MAX_ROW_CONTAINERS:,} lists and objects.")
