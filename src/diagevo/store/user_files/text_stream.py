"""A text file of a user's, in whichever Unicode encoding and with whichever line endings."""

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from diagevo.base.errors import InputError
from diagevo.base.limits import MAX_ROW_CHARACTERS
from diagevo.store.user_files.json_rows import too_large

_UNDECODED = re.compile("[\udc80-\udcff]")


class TextStream:
    """Read in pieces so that a row that never ends is refused before it fills the memory."""

    def __init__(self, path: Path, file: io.BufferedReader) -> None:
        self._path, self._line, self._row_start, self._row_size = path, 1, 1, 0
        self._stream = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")

    def _checked(self, read: Callable[[int], str], size: int) -> str:
        try:
            text = read(size)
        except UnicodeError:  # UTF-16 that is cut off or broken
            text = "\udc80"
        if found := _UNDECODED.search(text):
            line = self._line + text.count("\n", 0, found.start())
            raise InputError(f"{self._path}, line {line}: the text is neither UTF-8 nor UTF-16. Save it as UTF-8.")
        self._line += text.count("\n")
        return text

    def read(self, size: int) -> str:
        return self._checked(self._stream.read, size)

    def start_row(self) -> None:
        self._row_start, self._row_size = self._line, 0

    def lines(self) -> Iterator[str]:
        while line := self._checked(self._stream.readline, MAX_ROW_CHARACTERS + 1):
            self._row_size += len(line)
            if self._row_size > MAX_ROW_CHARACTERS:
                raise too_large(f"{self._path}, line {self._row_start}")
            yield line
