"""Reads the rows of a user's JSONL, JSON, CSV or Parquet file, as editors and spreadsheets save them."""

import ast
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagevo.errors import InputError

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 20
_MAX_CELL_CHARACTERS = 1 << 24


def column_key(name: str) -> str:
    """ "Final Answer" and "final_answer" are one column."""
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
        return cls(place, cells, commas)


def clean_text(value: object) -> str:
    # Half of a surrogate pair, which JSON allows, can be neither stored nor tokenized.
    return str(value).replace("\r\n", "\n").encode(errors="replace").decode().strip()


def as_list(value: Any) -> list[Any] | None:
    """In a CSV cell, a list is JSON or what Python prints."""
    if isinstance(value, str) and re.match(r"\s*\[", value):
        for parse in (json.loads, ast.literal_eval):
            # NumPy prints no commas, and Python would join its strings into one.
            if parse is ast.literal_eval and re.search(r"""['"]\s+['"]""", value):
                break
            try:
                return as_list(parse(value.strip()))
            except (ValueError, SyntaxError, RecursionError, MemoryError):
                continue
    return value if type(value) is list else None


def read_rows(path: Path, is_header: Callable[[Sequence[str]], bool]) -> list[Row]:
    """The rows that are not blank. In a CSV file, `is_header` tells the header's column keys from a title above it."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(SUFFIXES)}.")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if suffix == ".parquet":
        rows = _parquet_rows(path, content)
    elif suffix in (".csv", ".tsv"):
        rows = _csv_rows(path, _text(path, content), is_header)
    else:
        rows = _json_rows(path, _text(path, content))
    if not (filled := [row for row in rows if row.cells]):
        raise InputError(f"{path} has no rows.")
    return filled


def _text(path: Path, content: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeError:
        raise InputError(f"{path} is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None


def _parquet_rows(path: Path, content: bytes) -> list[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from None
    for index, field in enumerate(table.schema):
        if pa.types.is_float32(field.type):  # or its 0.1 would become 0.10000000149
            table = table.set_column(index, field.name, table[index].cast(pa.string()))
    return [Row.of(f"{path}, row {number}", row) for number, row in enumerate(table.to_pylist(), 1)]


class _Pairs(dict[str, Any]):
    """A JSON object that remembers any key that it repeats."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _json_rows(path: Path, text: str) -> list[Row]:
    """Objects one after another, or an array of them. A number keeps the digits that it was written with."""
    decoder = json.JSONDecoder(object_pairs_hook=_Pairs, parse_float=str, parse_int=str)
    rows, position, line = [], 0, 1
    while start := re.compile(r"[^\s\ufeff]").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            hint = " In JSON, a LaTeX backslash is written twice." if "escape" in error.msg else ""
            raise InputError(f"{path}, line {error.lineno}: not JSON: {error.msg}.{hint}") from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: nested too deeply.") from None
        for place, item in _objects(value, f"{path}, line {line}", path):
            rows.append(Row.of(place, item.pairs))
        line += text.count("\n", start.start(), position)
    return rows


def _objects(value: Any, place: str, path: Path) -> Iterator[tuple[str, _Pairs]]:
    items = (
        [(f"{path}, item {n}", item) for n, item in enumerate(value, 1)] if type(value) is list else [(place, value)]
    )
    for where, item in items:
        if not isinstance(item, _Pairs):
            raise InputError(f'{where}: a row must be an object, such as {{"question": "...", "answer": "..."}}.')
        yield where, item


def _csv_rows(path: Path, text: str, is_header: Callable[[Sequence[str]], bool]) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    lines = io.StringIO(text).readlines()
    above, delimiter = _find_header(path, lines, is_header)
    reader = csv.reader(lines[above:], delimiter=delimiter, strict=True, skipinitialspace=True)
    rows, line = [], above + 1
    try:
        header = next(reader)
        for name, count in Counter(map(column_key, header)).items():
            if name and count > 1:
                raise InputError(f"{path}, line {line}: two columns are named {name!r}.")
        line = above + reader.line_num + 1
        for cells in reader:
            place = f"{path}, line {line}"
            # Where the header ends, not counting the empty cells that a spreadsheet pads it with.
            if any(cell.strip() for cell in cells[max(i for i, name in enumerate(header, 1) if name.strip()) :]):
                raise InputError(f"{place}: more cells than the header has. Put a cell with {delimiter!r} in quotes.")
            if [cell.strip() for cell in cells] != [name.strip() for name in header]:  # joined files repeat it
                named = [(name, cell) for name, cell in zip(header, cells, strict=False) if column_key(name)]
                rows.append(Row.of(place, named, commas=delimiter == ";"))
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: not CSV: {error}. Check the quotes of this row.") from None
    return rows


def _find_header(path: Path, lines: Sequence[str], is_header: Callable[[Sequence[str]], bool]) -> tuple[int, str]:
    """How many lines stand above the header, and its delimiter. Failing that, the first line's likeliest."""
    top = [(number, line) for number, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER]) if re.search(r"\w", line)]
    if not top:
        raise InputError(f"{path} has no rows.")
    for number, line in top:
        for delimiter in _DELIMITERS:
            if is_header([column_key(name) for name in line.split(delimiter)]):
                return number, delimiter
    return top[0][0], max(_DELIMITERS, key=top[0][1].count)
