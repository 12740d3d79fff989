"""Reads JSON objects that stand one after another or in an array, holding only a few rows' worth of text at a time.

Streaming libraries refuse NaN, a last comma and a byte-order mark between joined files, and respell numbers.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from diagevo.base.errors import InputError
from diagevo.base.limits import MAX_NESTING, MAX_ROW_CHARACTERS, MAX_ROW_CONTAINERS

_BETWEEN_ROWS = re.compile(r"[\s\ufeff,\[\]]+")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_WRAPPERS = ("data", "questions", "problems", "rows", "items")  # may stand beside a version or a title
_CHUNK = 1 << 21  # characters
_LONGEST_TOKEN = 16  # an error this near to the end of the text may be a literal or an escape that was cut in two


def too_large(place: str) -> InputError:
    return InputError(f"{place}: the row is larger than the limit of {MAX_ROW_CHARACTERS:,} characters, or never ends.")


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: nested too deeply; the limit is {MAX_NESTING} levels.")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise KeyError(key)
        found[key] = value
    return found


class Numeral(str):
    """A number as its file spells it, so that the answer 0.50 stays 0.50."""

    __slots__ = ()


_numeral = lru_cache(maxsize=20_000)(Numeral)  # a row of millions of short numbers must not fill the memory
_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_numeral, parse_int=_numeral)


def json_rows(path: Path, file: TextIO) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row's place in the file, and its cells. A lone object may hold the list of rows under a key."""
    values = _values(path, file)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(lone := first[0][1], dict):
        lists = [cell for key, cell in lone.items() if type(cell) is list and (len(lone) == 1 or key in _WRAPPERS)]
        if len(lists) == 1 and not any(isinstance(row, dict) and {"role", "from"} & set(row) for row in lists[0]):
            first = [(f"{path}, item {number}", row) for number, row in enumerate(lists[0], 1)]
    for place, row in chain(first, values):
        if type(row) not in (dict, str):
            raise InputError(f'{place}: a row must be an object, such as {{"question": "...", "answer": "..."}}.')
        yield place, row if isinstance(row, dict) else {"text": row}


def _values(path: Path, file: TextIO) -> Iterator[tuple[str, Any]]:
    text, start, line = "", 0, 1
    open_lists, item, has_more = 0, 0, True
    while has_more or start < len(text):
        end, place = start, f"{path}, item {item + 1}" if open_lists else f"{path}, line {line}"
        if gap := _BETWEEN_ROWS.match(text, start):
            end, open_lists = gap.end(), open_lists + gap[0].count("[") - gap[0].count("]")
        elif decoded := _decode(text, start, path, line, has_more):
            row, end = decoded
            item += 1
            yield place, None if open_lists > 1 else row
        else:
            more = file.read(_CHUNK)
            text, start, end, has_more = text[start:] + more, 0, 0, bool(more)
        line += text.count("\n", start, end)
        start = end
    if open_lists:
        raise InputError(f"{path}, line {line}: not JSON: the brackets of its list do not match. Is it cut off?")


def _decode(text: str, start: int, path: Path, line: int, has_more: bool) -> tuple[Any, int] | None:
    """Return the value that begins at `start` and the position of its end, or None if it goes on past the text."""
    place = f"{path}, line {line}"
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        if has_more and (error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN > len(text)):
            check_json_size(place, text[start:])
            return None
        check_json_size(place, text[start : error.pos])
        line += text.count("\n", start, error.pos)
        hint = " In JSON, a LaTeX backslash is written twice." if "escape" in error.msg else ""
        raise InputError(f"{path}, line {line}: not JSON: {error.msg.removesuffix(' at')}.{hint}") from None
    except KeyError as error:
        raise InputError(f"{place}: two columns are named {error}, and they differ.") from None
    except RecursionError:
        raise too_deep(place) from None
    if end - start > MAX_ROW_CHARACTERS:
        raise too_large(place)
    return value, end


def check_json_size(place: str, text: str) -> None:
    if len(text) > MAX_ROW_CHARACTERS:
        raise too_large(place)
    if len(text) > MAX_ROW_CONTAINERS and sum(map(_STRING.sub("", text).count, "[{")) > MAX_ROW_CONTAINERS:
        raise InputError(f"{place}: the row is larger than the limit of {MAX_ROW_CONTAINERS:,} lists and objects.")
