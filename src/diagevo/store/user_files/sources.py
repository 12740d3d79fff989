"""Opens a user's data: a file, a folder of shards, what `save_to_disk` wrote, or a data set on the Hub."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.base.files import check_unpacked, open_text
from diagevo.base.limits import MAX_SOURCE_ITEMS
from diagevo.store.user_files import other_tools
from diagevo.store.user_files.json_rows import json_rows
from diagevo.store.user_files.rows import Row, chosen
from diagevo.store.user_files.sheets import IsHeader, csv_rows, workbook_rows

_TEXT = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
OUTPUT_SUFFIXES = (*_TEXT, ".parquet")
_SUFFIXES = (*OUTPUT_SUFFIXES, ".xlsx", ".eval")
_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?![a-z])")


def format_of(path: Path) -> str | None:
    """Return the suffix that says how to read the file, or None if it has none that we read."""
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    return suffix if suffix in (_TEXT if name.endswith(".gz") else _SUFFIXES) else None


def data_name(path: Path) -> str:
    """Return the name of a file without its suffixes."""
    suffix = format_of(path)
    return path.name[: path.name.lower().rindex(suffix)] if suffix else path.name


def is_hub_id(path: Path) -> bool:
    has_form = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path.as_posix()) and not format_of(path)
    return bool(has_form) and not path.parent.is_dir()


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (
        (folder / "state.json").is_file() and any(folder.glob("*.arrow"))
    )


def check_size(source: object, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{source} is larger than the limit of {limit >> 20:,} MiB. Give a part of it.")


def check_count(source: object, count: int) -> None:
    if count > MAX_SOURCE_ITEMS:
        limit = f"{MAX_SOURCE_ITEMS:,} questions or passages"
        raise InputError(f"{source} has more than the limit of {limit}. Give a part of it.")


def visible_files(folder: Path) -> list[Path]:
    """Return the files below a folder, with numbers in their order, and without hidden ones and editors' locks."""
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_new = (real := Path(parent).resolve()) not in seen  # links may form a loop
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and name[0] not in ".~")
        files += [Path(parent, name) for name in names if is_new and name[0] not in ".~"]
    return sorted(filter(Path.is_file, files), key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.as_posix()))


@dataclass
class Rows:
    """The rows that are not blank. Each pass over them reads the source again, so they need not fit in memory."""

    source: Path | list[Row]
    is_header: IsHeader = bool
    split: str | None = None  # or sheet
    subset: str | None = None
    requests: Path | None = None  # of a batch's results
    usual_split: str | None = None  # is taken out of several when none is named
    max_bytes: int | None = None  # a larger source is refused before it is read, and so are too many rows
    tool: str | None = None  # whose file it is, once it has been read
    left_out: Counter[str] = field(default_factory=Counter)  # by the latest pass, with the reasons

    def __str__(self) -> str:
        return "`samples`" if isinstance(self.source, list) else str(self.source)

    def __iter__(self) -> Iterator[Row]:
        self.left_out.clear()
        count = 0
        for part in self._parts():
            self.tool, rows = other_tools.recognised((row for row in part if row.cells), self.left_out, self._questions)
            for row in rows:
                count += 1
                if self.max_bytes:
                    check_count(self, count)
                yield row
        if not count:
            raise InputError(
                f"{self} has no rows" + "".join(f", but {n:,} {why}" for why, n in self.left_out.items()) + "."
            )

    def warn_of_left_out(self) -> None:
        for why, count in self.left_out.items():
            warn(f"{self}: {count:,} {why}, and are left out.")

    @cached_property
    def _questions(self) -> dict[str, Any] | None:
        return other_tools.batch_questions(Rows(self.requests)) if self.requests else None

    def _parts(self) -> Iterator[Iterable[Row]]:
        if isinstance(self.source, list):
            yield self.source
        elif is_hub_id(self.source) or is_saved_dataset(self.source):
            from diagevo.store.user_files.parquet import arrow_rows  # slow to import

            rows = (row for batch in self._dataset.with_format("arrow").iter(256) for row in arrow_rows(batch))
            yield (Row.of(f"{self}, row {number}", row) for number, row in enumerate(rows, 1))
        else:
            files = self._shards(self.source) if self.source.is_dir() else [self.source]
            if self.max_bytes:
                check_size(self, sum(file.stat().st_size for file in files if file.exists()), self.max_bytes)
            yield from map(self._file_rows, files)

    def _chosen_split(self, available: list[str]) -> str:
        usual = self.usual_split if self.usual_split in available else None
        return chosen(self, "split", available, self.split or usual)

    @cached_property
    def _dataset(self) -> Any:
        import datasets

        try:
            if is_saved_dataset(Path(str(self))):
                found = datasets.load_from_disk(str(self))
                return found[self._chosen_split(list(found))] if isinstance(found, dict) else found
            subsets = [] if self.subset else datasets.get_dataset_config_names(str(self))
            subset = self.subset or ("default" if "default" in subsets else chosen(self, "subset", subsets, None))
            split = self.split or self._chosen_split(datasets.get_dataset_split_names(str(self), subset))
            if self.max_bytes and (splits := datasets.get_dataset_config_info(str(self), subset).splits):
                check_size(self, splits[split].num_bytes if split in splits else 0, self.max_bytes)
            return datasets.load_dataset(str(self), subset, split=split)
        except (OSError, ValueError, LookupError, RuntimeError, datasets.exceptions.DatasetsError) as error:
            fault = "cannot be read" if Path(str(self)).exists() else "is no file, and cannot be loaded from the Hub"
            raise InputError(f"{self} {fault}: {str(error).rstrip('.')}.") from None

    def _shards(self, folder: Path) -> list[Path]:
        files = list(filter(format_of, visible_files(folder)))
        files = [file for file in files if not (self.requests and file.samefile(self.requests))]
        # Beside other shards, a JSON file holds a tool's settings or scores.
        files = [file for file in files if file.suffix != ".json" or other_tools.is_inspect_log(file)] or files
        if len(formats := sorted({format_of(file) or "" for file in files})) != 1:
            fault = f"has files of several formats ({', '.join(formats)})" if formats else "has no data file"
            raise InputError(f"{folder} {fault}. Give one file, or a folder with the shards of one data set.")
        splits = {file: _SPLIT.findall(file.relative_to(folder).as_posix().lower())[-1:] for file in files}
        if len(names := sorted({name for found in splits.values() for name in found})) > 1 or (names and self.split):
            files = [file for file in files if splits[file] == [self._chosen_split(names)]]
        return files

    def _file_rows(self, path: Path) -> Iterator[Row]:
        if (suffix := format_of(path)) is None:
            raise InputError(f"{path} must end in one of {', '.join(_SUFFIXES)}. A text format may add .gz.")
        if suffix == ".parquet":
            from diagevo.store.user_files.parquet import parquet_rows

            yield from (Row.of(f"{path}, row {number}", row) for number, row in enumerate(parquet_rows(path), 1))
        elif suffix == ".xlsx":
            yield from workbook_rows(path, self.is_header, self.split)
        elif other_tools.is_inspect_log(path):
            yield from other_tools.inspect_rows(path, self.left_out)
        else:
            with open_text(path) as file:
                json = (Row.of(place, cells) for place, cells in json_rows(path, file))
                for row in csv_rows(path, file, self.is_header) if suffix in (".csv", ".tsv") else json:
                    if path.suffix.lower() == ".gz":
                        check_unpacked(path, file.buffer.tell())
                    yield row
