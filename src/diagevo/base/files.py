"""Reads and writes diagevo's own files. Each has a format version, and a kill leaves the old or the new one whole."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from diagevo.base.errors import InputError
from diagevo.base.limits import MAX_JSON_BYTES

FORMAT_VERSION = 1
RECIPE, MARKER = "recipe.yaml", "run.json"  # in a run directory


class NewerFormatError(InputError):
    """Unlike a damaged file, such a file must never be thrown away and made again."""


def check_version(version: object, path: Path | str) -> None:
    if type(version) is not int or version < 1:
        raise InputError(f"{path} has no valid format_version, so diagevo did not write it.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade diagevo."
        )


R = TypeVar("R", bound=BaseModel)


def flush_to_disk(path: Path) -> None:
    """A file's content, or a folder's names. Not every system can flush a folder."""
    with suppress(*[OSError] * path.is_dir()):
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        flush_to_disk(partial)
        partial.replace(path)
        flush_to_disk(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """The content without its `format_version`."""
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
        content = json.loads(stored := path.read_bytes())
        if re.search(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]|\x00", stored):
            json.dumps(content, ensure_ascii=False).encode()  # half of a surrogate pair is not text
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    check_version(content.pop("format_version", None) if isinstance(content, dict) else None, path)
    return content


def read_record(path: Path, kind: type[R], fault: str) -> R | None:
    """None if there is no such file. `fault` follows its name in the error, if it holds something else."""
    try:
        return kind.model_validate(read_json(path)) if path.exists() else None
    except ValidationError:
        raise InputError(f"{path} {fault}") from None


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bundled_folder(name: str) -> Path:
    """Return a folder that ships with diagevo. A wheel has it inside the package, and a clone at its root."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent.parent / name
