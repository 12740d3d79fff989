"""Reads the curriculum that a run starts from: one that diagevo wrote, or a user's table of questions and labels."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from diagevo.base.errors import InputError
from diagevo.base.files import NewerFormatError
from diagevo.base.limits import MAX_SOURCE_BYTES
from diagevo.store.tables import is_our_table, read_table, write_table
from diagevo.store.user_files.rows import Row, filled_columns, question_in, text_in
from diagevo.store.user_files.sources import Rows

_NEEDED = ("question", "pseudo_label")
_WANTED = (
    "A curriculum is a table with a row for each question, and text in the columns question and pseudo_label. "
    "A run writes one as round-001/curriculum.parquet, and `diagevo filter` makes one from a model's responses."
)


def read_given_curriculum(path: Path, source: str, for_checker: bool = False) -> Callable[[Path], object]:
    """Check the file, and return a function that stores it at a path. A checker's problems need no labels."""
    try:
        if is_our_table(path):
            rows = read_table(path, is_foreign=True).to_pylist()
            needed = ("id", "question") if for_checker else ("id", *_NEEDED)
            _checked([Row.of(f"row {number}", row) for number, row in enumerate(rows, 1)], needed)
            # This file is copied as it is, so no reader turns its numbers into text.
            if other := [name for name in needed if not isinstance(rows[0].get(name), str)]:
                raise InputError(f"its column {other[0]} does not hold text.")
            return lambda destination: shutil.copyfile(path, destination)
        if for_checker:
            raise InputError(
                "under a checker, it must be Parquet that diagevo wrote. Give other rows as questions.data."
            )
        found = Rows(path, lambda keys: bool(set(keys) & set(_NEEDED)), max_bytes=MAX_SOURCE_BYTES)
        texts = _checked(list(found), _NEEDED)
        found.warn_of_left_out()
    except NewerFormatError:
        raise
    except InputError as error:
        raise InputError(f"start.curriculum = {source!r} is not a curriculum: {error} {_WANTED}") from None
    numbered = [
        {"id": f"r001-g{number:05d}", **{name: text.replace("\N{NO-BREAK SPACE}", " ") for name, text in row.items()}}
        for number, row in enumerate(texts, 1)
    ]
    return lambda destination: write_table(destination, dict.fromkeys(("id", *_NEEDED), pa.string()), numbered)


def _checked(rows: list[Row], needed: tuple[str, ...]) -> list[dict[str, Any]]:
    if not rows:
        raise InputError("it has no rows.")
    columns = filled_columns(rows)
    if missing := [name for name in needed if name not in columns]:
        raise InputError(
            f"it lacks values for {', '.join(missing)}. Its columns with values are: {', '.join(columns[:30])}."
        )
    texts = []
    for row in rows:
        if str(row.cells.get("kept", "kept" not in columns)).casefold() in ("false", "0"):
            raise InputError(f"{row.place} is a question that the filter dropped. Keep only the rows that are kept.")
        texts.append({n: (question_in if n == "question" else text_in)(row.cells.get(n), row, n) for n in needed})
        if empty := [name for name, text in texts[-1].items() if not text]:
            raise InputError(f"{row.place} has no {empty[0]}.")
    return texts
