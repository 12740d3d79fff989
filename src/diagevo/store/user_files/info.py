"""A row's other columns, as the JSON values that a checker is given."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from diagevo.base.errors import InputError
from diagevo.store.user_files.json_rows import Numeral
from diagevo.store.user_files.rows import Row, column_key, parsed_cell

_TRUTHS = {"true": True, "false": False}


def text_columns(rows: Iterable[Row], taken: Collection[str]) -> frozenset[str]:
    """Return the columns of a sheet that hold text. In any other, each cell spells a number, a truth, a list or a dict.

    This is decided for the whole file, because a column of names may well have one that reads "42".
    """
    first_text: dict[str, tuple[str, str]] = {}
    lead_of_text: Counter[str] = Counter()
    for row in rows:
        for name, cell in row.written.items():
            value = _spelled(cell) if row.is_from_sheet and column_key(name) not in taken else None
            if isinstance(value, str):
                first_text.setdefault(name, (row.place, value))
                lead_of_text[name] += 1
            elif value is not None:
                lead_of_text[name] -= 1
    for name, (place, text) in first_text.items():
        if lead_of_text[name] < 0:
            raise InputError(
                f"{place}: {name!r} is {text[:100]!r}, but most of that column is not text. Mend the cell, or give the "
                "file as JSONL, where each cell has its own type."
            )
    return frozenset(first_text)


def info_of(row: Row, taken: Collection[str], texts: Collection[str]) -> dict[str, Any]:
    info = {}
    for name, cell in row.written.items():
        if column_key(name) not in taken:
            info[name] = _spelled(cell) if row.is_from_sheet and name not in texts else cell
    return as_json(info)


def as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, Numeral | Decimal):
        return _spelled(str(value))
    if value is None or value != value:  # NaN is how pandas writes an empty cell
        return None
    return value if isinstance(value, int | float) else str(value)


def _spelled(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if not text:
        return None
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    if text[0] in "-0123456789":
        with suppress(ValueError):
            return json.loads(text)
    return parsed_cell(cell)
