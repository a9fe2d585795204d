"""Parquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
        rows = (cells for batch in batches for cells in batch.to_pylist())
        for number, cells in enumerate(rows, start=1):
            yield Row.of(f"row {number}", cells)


def column_types(path: Path) -> dict[str, Any]:
    with opened(path) as file:
        return {field.name: field.type for field in ParquetFile(file).schema_arrow}
