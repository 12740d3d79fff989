"""Reads JSON objects that stand one after another or in an array, holding only a row's worth of the text at a time."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from diagevo.base.errors import InputError
from diagevo.base.limits import MAX_NESTING, MAX_ROW_CHARACTERS

_NEXT = re.compile(r"[^\s\ufeff]")
_CUT_OFF_WITHIN = 16  # characters of the end: a literal or an escape that the window cuts in two


def too_large(place: str) -> InputError:
    return InputError(f"{place}: the row is larger than the limit of {MAX_ROW_CHARACTERS:,} characters, or never ends.")


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: nested too deeply; the limit is {MAX_NESTING} levels.")


class _Pairs(dict[str, Any]):
    """A JSON object that remembers any key that it repeats."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


class _Window:
    def __init__(self, path: Path, read: Callable[[int], str]) -> None:
        self._path, self._read = path, read
        self._text, self._position, self._has_all, self.line = "", 0, False, 1
        # A number keeps the digits that it was written with.
        self._decoder = json.JSONDecoder(object_pairs_hook=_Pairs, parse_float=str, parse_int=str)

    @property
    def place(self) -> str:
        return f"{self._path}, line {self.line}"

    def _move(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position
        if not self._has_all and len(self._text) - position <= MAX_ROW_CHARACTERS:
            more = self._read(wanted := MAX_ROW_CHARACTERS + MAX_ROW_CHARACTERS // 2)
            self._text, self._position, self._has_all = self._text[position:] + more, 0, len(more) < wanted

    def peek(self) -> str:
        """The next character that is not a space; empty at the end."""
        while not (found := _NEXT.search(self._text, self._position)) and not self._has_all:
            self._move(len(self._text))
        self._move(found.start() if found else len(self._text))
        return found[0] if found else ""

    def take(self, character: str) -> bool:
        if is_there := self.peek() == character:
            self._move(self._position + 1)
        return is_there

    def value(self) -> Any:
        start = self._position
        try:
            value, end = self._decoder.raw_decode(self._text, start)
        except json.JSONDecodeError as error:
            reached = len(self._text) if error.msg.startswith("Unterminated") else error.pos
            if reached + _CUT_OFF_WITHIN - start > MAX_ROW_CHARACTERS:
                raise too_large(self.place) from None
            self._move(error.pos)
            hint = " In JSON, a LaTeX backslash is written twice." if "escape" in error.msg else ""
            raise InputError(f"{self.place}: not JSON: {error.msg.removesuffix(' at')}.{hint}") from None
        except RecursionError:
            raise too_deep(self.place) from None
        if end - start > MAX_ROW_CHARACTERS:
            raise too_large(self.place)
        self._move(end)
        return value


def json_rows(path: Path, read: Callable[[int], str]) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
    """Each row's place and its cells. `read` returns that many characters, or the rest."""
    window = _Window(path, read)

    def row(place: str) -> tuple[str, list[tuple[str, Any]]]:
        if not isinstance(item := window.value(), _Pairs):
            raise InputError(f'{place}: a row must be an object, such as {{"question": "...", "answer": "..."}}.')
        return place, item.pairs

    while window.peek():
        if not window.take("["):
            yield row(window.place)
            continue
        count = 0
        while not window.take("]"):
            if count and not window.take(","):
                raise InputError(f"{window.place}: not JSON: Expecting ',' or the ']' that ends the list.")
            window.peek()
            yield row(f"{path}, item {(count := count + 1)}")
