"""Reads and writes files. Each JSON file of ours has a format version, and a kill never leaves half of a file."""

import codecs
import gzip
import hashlib
import io
import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TextIO, TypeVar

from pydantic import BaseModel, ValidationError

from diagevo.base.errors import InputError
from diagevo.base.limits import MAX_JSON_BYTES, MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO

FORMAT_VERSION = 1
RECIPE, MARKER = "recipe.yaml", "run.json"  # in a run directory
MANIFEST = "diagevo.json"  # in every folder of a release

R = TypeVar("R", bound=BaseModel)


class NewerFormatError(InputError):
    """Unlike a damaged file, such a file must never be thrown away and made again."""


def check_version(version: object, path: Path | str) -> None:
    if type(version) is not int or version < 1:
        raise InputError(f"{path} has no valid format_version, so diagevo did not write it.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade diagevo."
        )


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a file as UTF-8, UTF-16 or UTF-32 text. A failure to read or decode it becomes an `InputError`."""
    try:
        with (
            gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file,
            io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4])) as text,
        ):
            try:
                yield text
            except UnicodeDecodeError as error:
                line = _line_at(file, file.tell() - len(error.object) + error.start, text.encoding)
                raise InputError(
                    f"{path}, line {line}: the text is neither UTF-8 nor UTF-16. Save it as UTF-8."
                ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _line_at(file: io.BufferedIOBase, offset: int, encoding: str) -> int:
    file.seek(0)
    decoder, step = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True), 1 << 20
    parts = (decoder.decode(file.read(min(step, left)), left <= step) for left in range(offset, 0, -step))
    return 1 + sum(part.count("\n") for part in parts)


def check_unpacked(path: Path, unpacked_bytes: int) -> None:
    """Refuse a compressed file that holds far more than real ones do. A few kilobytes can unpack to terabytes."""
    if unpacked_bytes > MAX_UNPACKED_BYTES and unpacked_bytes > (limit := MAX_UNPACKED_RATIO * path.stat().st_size):
        raise InputError(f"{path} unpacks to more than its limit of {max(limit, MAX_UNPACKED_BYTES) >> 20:,} MiB.")


def flush_to_disk(path: Path) -> None:
    """Flush a file's content, or a folder's list of names."""
    with suppress(OSError) if path.is_dir() else nullcontext():  # not every system can flush a folder
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        flush_to_disk(partial)
        partial.replace(path)
        flush_to_disk(path.parent)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """Do as `replacing` does, for a path that the user chose. A failure to write it becomes an `InputError`."""
    try:
        with replacing(path) as partial:
            yield partial
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return the content of one of our JSON files, without its `format_version`."""
    try:
        with open_text(path) as file:
            if path.stat().st_size > MAX_JSON_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
            text = file.read()
        content = json.loads(text)
        if re.search(r"\\u[dD][89a-fA-F]", text):
            json.dumps(content, ensure_ascii=False).encode()  # raises for half of a surrogate pair, which is not text
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    check_version(content.pop("format_version", None) if isinstance(content, dict) else None, path)
    return content


def require_record(path: Path, kind: type[R], fault: str) -> R:
    """Read a JSON file as a `kind`. If it holds something else, `fault` follows the file's name in the error."""
    try:
        return kind.model_validate(read_json(path))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "content"
        raise InputError(f"{path} {fault} ({where}: {problem['msg']})") from None


def read_record(path: Path, kind: type[R], fault: str) -> R | None:
    """Do as `require_record` does, but return None if there is no such file."""
    return require_record(path, kind, fault) if path.exists() else None


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bundled_folder(name: str) -> Path:
    """Return a folder that ships with diagevo. A wheel has it inside the package, and a clone at its root."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent.parent / name
