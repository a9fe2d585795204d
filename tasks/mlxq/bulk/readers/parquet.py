"""Parquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetFile

from mlxq.bulk.rows import Row
from mlxq.errors import SetupError
from mlxq.files import opened


def parquet(path: Path) -> Iterator[Row]:
    with opened(path) as file:
        table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        if len(set(names := table.schema_arrow.names)) < len(names):
            raise SetupError("two of its columns have one name; rename one")
        batches = table.iter_batches(1024, use_threads=False)
        rows = (row for batch in batches for row in zip(*map(_values, batch.columns), strict=True))
        for number, row in enumerate(rows, start=1):
            yield Row.of(f"row {number}", dict(zip(names, row, strict=True)))


def has_nanoseconds(kind: Any) -> bool:
    return bool(pyarrow.types.is_timestamp(kind) and kind.unit == "ns")


def _values(column: Any) -> list[Any]:
    """Python's times end at microseconds, so a finer one becomes text."""
    if not has_nanoseconds(column.type):
        return list(column.to_pylist())
    counts = column.cast("int64").to_pylist()
    times = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False).to_pylist()
    texts = column.cast("string").to_pylist()
    return [
        text if count and count % 1000 else time
        for count, time, text in zip(counts, times, texts, strict=True)
    ]


def column_types(path: Path) -> dict[str, Any]:
    with opened(path) as file:
        return {field.name: field.type for field in ParquetFile(file).schema_arrow}
