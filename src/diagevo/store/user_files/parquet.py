"""Reads a Parquet file that may come from anyone. A few kilobytes of one can unpack to terabytes."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from diagevo.base.errors import InputError
from diagevo.base.limits import MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO

_BYTES_PER_VALUE = 32  # about what Python needs for the smallest


def check_unpacked_size(path: Path) -> None:
    budget = max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * path.stat().st_size)
    refusal = InputError(f"{path} unpacks to more than its limit of {budget >> 20:,} MiB.")
    metadata = pq.read_metadata(path)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    values = max(metadata.num_rows, sum(chunk.num_values for chunk in chunks))
    if sum(chunk.total_uncompressed_size for chunk in chunks) + _BYTES_PER_VALUE * values > budget:
        raise refusal
    # A text that many rows repeat is stored once. Read as a dictionary, it is measured without being copied.
    texts = {
        chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
    }
    with pq.ParquetFile(path, read_dictionary=sorted(texts)) as file:
        for index in range(len(groups)):
            budget -= sum(_unpacked(chunk) for column in file.read_row_group(index).columns for chunk in column.chunks)
            if budget < 0:
                raise refusal


def _unpacked(array: Any) -> int:
    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_unpacked, array.flatten()))
    return _unpacked(array.values) if pa.types.is_nested(array.type) else int(array.nbytes)


def parquet_rows(path: Path) -> list[dict[str, Any]]:
    try:
        check_unpacked_size(path)
        with pq.ParquetFile(path) as file:
            table = file.read()
        for index, field in enumerate(table.schema):
            if pa.types.is_float32(field.type):  # or its 0.1 would become 0.10000000149
                table = table.set_column(index, field.name, table[index].cast(pa.string()))
        return list(table.to_pylist())
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (OSError, ValueError, LookupError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from None
