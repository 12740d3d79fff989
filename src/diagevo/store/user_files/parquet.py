"""Reads a Parquet file that may come from anyone. A few kilobytes of one can unpack to terabytes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from diagevo.base.errors import InputError
from diagevo.base.files import check_unpacked

_BATCH_BYTES, _BATCH_ROWS = 1 << 23, 512
_BYTES_PER_VALUE = 32  # about what Python needs for the smallest


def check_unpacked_size(path: Path) -> None:
    metadata = pq.read_metadata(path)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    values = max(metadata.num_rows, sum(chunk.num_values for chunk in chunks))
    check_unpacked(path, sum(chunk.total_uncompressed_size for chunk in chunks) + _BYTES_PER_VALUE * values)
    # A text that many rows repeat is stored once. Read as a dictionary, it is measured without being copied.
    texts = {
        chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    }
    size = 0
    for batch in _batches(path, read_dictionary=sorted(texts)):
        size += sum(map(_unpacked, batch.columns))
        check_unpacked(path, size)


def _batches(path: Path, **options: Any) -> Iterator[Any]:
    """Yield a few megabytes of rows at a time, however large the file's own groups of rows are."""
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, **options) as file:
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            rows = min(1 + _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), _BATCH_ROWS)
            yield from file.iter_batches(rows, row_groups=[index], use_threads=False)


def _unpacked(array: Any) -> int:
    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_unpacked, array.flatten()))
    return _unpacked(array.values) if pa.types.is_nested(array.type) else int(array.nbytes)


def parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    try:
        check_unpacked_size(path)
        for batch in _batches(path):
            yield from arrow_rows(batch)
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (OSError, ValueError, LookupError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from None


def arrow_rows(table: Any) -> list[dict[str, Any]]:
    for index, field in enumerate(table.schema):
        if pa.types.is_float32(field.type):  # or its 0.1 would become 0.10000000149
            table = table.set_column(index, field.name, table[index].cast(pa.string()).cast(pa.float64()))
    return list(table.to_pylist())
