"""Reads JSON objects that stand one after another or in an array, holding only a few rows' worth of text at a time.

The streaming libraries refuse NaN and a byte-order mark between joined files, or lose a number's spelling.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from diagevo.base.errors import InputError
from diagevo.base.limits import MAX_NESTING, MAX_ROW_CHARACTERS

_SPACE = re.compile(r"[\s\ufeff]+")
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


class _Object(dict[str, Any]):
    """A JSON object that remembers any key that it repeats."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


_DECODER = json.JSONDecoder(object_pairs_hook=_Object, parse_float=str, parse_int=str)  # numbers keep their spelling


def json_rows(path: Path, file: TextIO) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
    """Yield each row's place in the file, and its cells."""
    text, start, line = "", 0, 1
    state, item = "outside", 0
    while True:
        if len(text) - start <= MAX_ROW_CHARACTERS and (more := file.read(MAX_ROW_CHARACTERS + 1)):
            text, start = text[start:] + more, 0
        if state == "outside" and start == len(text):
            return
        if space := _SPACE.match(text, start):
            end = space.end()
        elif next_state := _NEXT_STATE.get((state, text[start : start + 1])):
            state, end = next_state, start + 1
        elif state == "after item":
            raise InputError(f"{path}, line {line}: not JSON: Expecting ',' or the ']' that ends the list.")
        else:
            row, end = _decode(text, start, path, line)
            place = f"{path}, line {line}"
            if state != "outside":
                item = 1 if state == "opened" else item + 1
                state, place = "after item", f"{path}, item {item}"
            if not isinstance(row, _Object):
                raise InputError(f'{place}: a row must be an object, such as {{"question": "...", "answer": "..."}}.')
            yield place, row.pairs
        line += text.count("\n", start, end)
        start = end


def _decode(text: str, start: int, path: Path, line: int) -> tuple[Any, int]:
    """Return the value that begins at `start`, and the position of its end."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        reached = len(text) if error.msg.startswith("Unterminated") else error.pos
        if reached + _LONGEST_TOKEN - start > MAX_ROW_CHARACTERS:
            raise too_large(f"{path}, line {line}") from None
        line += text.count("\n", start, error.pos)
        hint = " In JSON, a LaTeX backslash is written twice." if "escape" in error.msg else ""
        raise InputError(f"{path}, line {line}: not JSON: {error.msg.removesuffix(' at')}.{hint}") from None
    except RecursionError:
        raise too_deep(f"{path}, line {line}") from None
    if end - start > MAX_ROW_CHARACTERS:
        raise too_large(f"{path}, line {line}")
    return value, end
