"""Reads CSV files and Excel workbooks as people save them, and keeps what we write from becoming a formula."""

import csv
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from diagevo.base.errors import InputError
from diagevo.base.files import check_unpacked
from diagevo.base.limits import MAX_ROW_CHARACTERS
from diagevo.store.user_files.json_rows import too_large
from diagevo.store.user_files.rows import Row, chosen, column_key

IsHeader = Callable[[Sequence[str]], bool]  # tells a header's column keys from a title above it
Record = tuple[str, list[Any]]  # a row's place in the file, and its cells

# A spreadsheet runs a cell that starts like this, unless an apostrophe stands in front.
_FORMULA = re.compile(r"'*\s*[-=+@\uff1d\uff0b\uff0d\uff20\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER, _MAX_COLUMNS = 20, 100_000
_TOTAL = re.compile(r"(?i)\s*(grand |sub)?(totals?|sum):?[\d\s.,%-]*")  # a whole row: that word, and only numbers


def as_spreadsheet_text(text: str) -> str:
    return "'" + text if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _without_apostrophe(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_rows(path: Path, file: TextIO, is_header: IsHeader) -> Iterator[Row]:
    lines = _lines(path, file)
    top = list(islice(lines, _MAX_LINES_ABOVE_HEADER))
    above, delimiter = _find_header(path, top, is_header)
    return _named(_csv_records(path, chain(top[above:], lines), above + 1, delimiter), delimiter)


def _named(records: Iterator[Record], delimiter: str = "") -> Iterator[Row]:
    """Name the cells of each record by the first one."""
    place, header = next(records)
    header = [str(name).strip() for name in header]
    for name, count in Counter(map(column_key, header)).items():
        if name and count > 1:
            raise InputError(f"{place}: two columns are named {name!r}.")
    # The width does not count the empty cells that a spreadsheet pads the header with.
    width = max((count for count, name in enumerate(header, 1) if name), default=0)
    last = None
    for place, cells in records:
        texts = [str(cell).strip() for cell in cells]
        if delimiter and any(texts[width:]):
            raise InputError(f"{place}: more cells than the header has. Put a cell with {delimiter!r} in quotes.")
        # Joined files repeat the header, and a table copied from a chat ends in a fence.
        if any(texts) and texts not in (header, ["```"]):
            if last:
                yield last
            named = [(name, cell) for name, cell in zip(header, cells, strict=False) if column_key(name)]
            last = replace(Row.of(place, named, commas=delimiter == ";"), is_from_sheet=True)
    if last and _TOTAL.fullmatch(" ".join(map(str, last.cells.values()))):
        raise InputError(f"{last.place}: this is a spreadsheet's total, and not a question. Delete it.")
    if last:
        yield last


def workbook_rows(path: Path, is_header: IsHeader, name: str | None) -> Iterator[Row]:
    """Yield the rows of the sheet `name`, or else of the one sheet that has a header."""
    from openpyxl import load_workbook  # slow to import

    try:
        check_archive(path)
        with warnings.catch_warnings(action="ignore"):  # about styles
            values, formulas = (load_workbook(path, read_only=True, data_only=each) for each in (True, False))
        with closing(values), closing(formulas):

            def records(title: str) -> Iterator[Record]:
                return _sheet_records(f"{path}, sheet {title}", values[title], formulas[title])

            titles = [sheet.title for sheet in values.worksheets]
            above = {title: _rows_above_header(records(title), is_header) for title in titles}
            tables = [title for title in titles if above[title] is not None]
            title = chosen(path, "sheet", titles if name else tables or titles[:1], name)
            filled = (record for record in islice(records(title), above[title], None) if any(map(str, record[1])))
            if first := next(filled, None):
                yield from _named(chain([first], filled))
    except (OSError, zipfile.BadZipFile, LookupError, ValueError, SyntaxError, TypeError) as error:
        raise InputError(f"{path} cannot be read as an Excel workbook: {error}") from None


def check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_unpacked(path, sum(entry.file_size for entry in archive.infolist()))


def _sheet_records(place: str, values: Any, formulas: Any) -> Iterator[Record]:
    from openpyxl.utils.escape import unescape

    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs write wrong ones, which would hide rows
    for number, rows in enumerate(zip(values.values, formulas.values, strict=True), 1):
        # Programs write any text that starts with "=" as a formula. It has no value until a spreadsheet has run it.
        cells = [formula if value is None else value for value, formula in zip(*rows, strict=True)]
        yield f"{place}, row {number}", ["" if c is None else unescape(c) if isinstance(c, str) else c for c in cells]


def _rows_above_header(records: Iterable[Record], is_header: IsHeader) -> int | None:
    top = enumerate(islice(records, _MAX_LINES_ABOVE_HEADER))
    return next((number for number, (_, cells) in top if is_header([column_key(str(cell)) for cell in cells])), None)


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
            if len(cells) > _MAX_COLUMNS:
                raise InputError(f"{place}: the row is larger than the limit of {_MAX_COLUMNS:,} cells.")
            yield place, list(map(_without_apostrophe, cells))
            place, size = f"{path}, line {first_line + reader.line_num}", 0
    except csv.Error as error:
        raise InputError(f"{place}: not CSV: {error}. Check the quotes of this row.") from None


def _find_header(path: Path, lines: Sequence[str], is_header: IsHeader) -> tuple[int, str]:
    """Return the number of lines above the header, and its delimiter. If none is recognised, it is the first line."""
    top = [(number, line) for number, line in enumerate(lines) if re.search(r"\w", line)]
    if not top:
        raise InputError(f"{path} has no rows.")
    for number, line in top:
        for delimiter in _DELIMITERS:
            if is_header([column_key(name) for name in line.split(delimiter, _MAX_COLUMNS)]):
                return number, delimiter
    return top[0][0], max(_DELIMITERS, key=top[0][1].count)
