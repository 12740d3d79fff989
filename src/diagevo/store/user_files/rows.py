"""Reads the rows of a user's JSONL, JSON, CSV or Parquet file, as editors and spreadsheets save them."""

import ast
import csv
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from diagevo.base.errors import InputError
from diagevo.base.files import open_text
from diagevo.base.limits import MAX_NESTING, MAX_ROW_CHARACTERS
from diagevo.store.user_files.json_rows import json_rows, too_deep, too_large

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_NESTED = (dict, list, tuple)
_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 20
_STRING = re.compile(r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?""", re.DOTALL)
_TOTAL = re.compile(r"(?i)\s*(grand |sub)?(totals?|sum):?[\d\s.,%-]*")  # a whole row: that word, and only numbers
_MAX_LITERAL_ITEMS = 100_000  # Python's parser takes hundreds of bytes for each


def column_key(name: str) -> str:
    """Return a column's name in a form that is the same for "Final Answer" and "final_answer"."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


@dataclass(frozen=True)
class Row:
    place: str  # for messages: "questions.csv, line 7"
    cells: Mapping[str, Any]  # by `column_key`; an empty cell is left out
    may_have_decimal_commas: bool = False

    @classmethod
    def of(cls, place: str, pairs: "Mapping[str, Any] | Sequence[tuple[str, Any]]", commas: bool = False) -> "Row":
        cells: dict[str, Any] = {}
        for name, value in pairs.items() if isinstance(pairs, Mapping) else pairs:
            is_empty = value is None or value != value or (isinstance(value, str) and not value.strip())
            if not is_empty and cells.setdefault(column_key(name), value) != value:
                raise InputError(f"{place}: two columns are named {name!r}, and they differ.")
        _check_size(place, cells)
        return cls(place, cells, commas)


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
        for parse in (json.loads, ast.literal_eval):
            if parse is ast.literal_eval and _is_unfit_for_literal_eval(value):
                break
            try:
                with warnings.catch_warnings(action="ignore"):  # about LaTeX's backslashes
                    return as_list(parse(value.strip()))
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                continue
    return value if type(value) is list else None


def _is_unfit_for_literal_eval(cell: str) -> bool:
    bare = _STRING.sub("s", cell)
    # NumPy prints no commas, and Python would join its strings into one.
    return bool(re.search(r"s\s+s", bare)) or len(bare) > 3 * _MAX_LITERAL_ITEMS


def read_rows(path: Path, is_header: Callable[[Sequence[str]], bool]) -> list[Row]:
    """Return the rows that are not blank. `is_header` tells a CSV header's column keys from a title above it."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(SUFFIXES)}.")
    if suffix == ".parquet":
        from diagevo.store.user_files.parquet import parquet_rows  # slow to import

        rows = [Row.of(f"{path}, row {number}", row) for number, row in enumerate(parquet_rows(path), 1)]
    else:
        with open_text(path) as file:
            if suffix in (".csv", ".tsv"):
                rows = _csv_rows(path, file, is_header)
            else:
                rows = [Row.of(place, cells) for place, cells in json_rows(path, file)]
    if not (filled := [row for row in rows if row.cells]):
        raise InputError(f"{path} has no rows.")
    return filled


def _csv_rows(path: Path, file: TextIO, is_header: Callable[[Sequence[str]], bool]) -> list[Row]:
    lines = _lines(path, file)
    top = list(islice(lines, _MAX_LINES_ABOVE_HEADER))
    above, delimiter = _find_header(path, top, is_header)
    records = _csv_records(path, chain(top[above:], lines), above + 1, delimiter)
    place, header = next(records)
    for name, count in Counter(map(column_key, header)).items():
        if name and count > 1:
            raise InputError(f"{place}: two columns are named {name!r}.")
    # The width does not count the empty cells that a spreadsheet pads the header with.
    width = max((count for count, name in enumerate(header, 1) if name.strip()), default=0)
    rows = []
    for place, cells in records:
        if any(cell.strip() for cell in cells[width:]):
            raise InputError(f"{place}: more cells than the header has. Put a cell with {delimiter!r} in quotes.")
        # Joined files repeat the header, and a table copied from a chat ends in a fence.
        if [cell.strip() for cell in cells] not in ([name.strip() for name in header], ["```"]):
            named = [(name, cell) for name, cell in zip(header, cells, strict=False) if column_key(name)]
            rows.append(Row.of(place, named, commas=delimiter == ";"))
    last = next((row for row in reversed(rows) if row.cells), None)
    if last and _TOTAL.fullmatch(" ".join(last.cells.values())):
        raise InputError(f"{last.place}: this is a spreadsheet's total, and not a question. Delete it.")
    return rows


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    """Yield the lines, and refuse one that never ends before it fills the memory."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise too_large(f"{path}, line {number}")
        yield line


def _csv_records(path: Path, lines: Iterator[str], first_line: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each row's place in the file, and its cells."""
    place, size = f"{path}, line {first_line}", 0

    def measured(line: str) -> str:
        nonlocal size
        size += len(line)
        if size > MAX_ROW_CHARACTERS:  # within quotes, a row can go on for any number of lines
            raise too_large(place)
        return line

    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    reader = csv.reader(map(measured, lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            yield place, cells
            place, size = f"{path}, line {first_line + reader.line_num}", 0
    except csv.Error as error:
        raise InputError(f"{place}: not CSV: {error}. Check the quotes of this row.") from None


def _find_header(path: Path, lines: Sequence[str], is_header: Callable[[Sequence[str]], bool]) -> tuple[int, str]:
    """Return the number of lines above the header, and its delimiter. If none is recognised, it is the first line."""
    top = [(number, line) for number, line in enumerate(lines) if re.search(r"\w", line)]
    if not top:
        raise InputError(f"{path} has no rows.")
    for number, line in top:
        for delimiter in _DELIMITERS:
            if is_header([column_key(name) for name in line.split(delimiter, _MAX_LITERAL_ITEMS)]):
                return number, delimiter
    return top[0][0], max(_DELIMITERS, key=top[0][1].count)
