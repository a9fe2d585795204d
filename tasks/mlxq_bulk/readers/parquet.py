"""Reads Parquet."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetFile

from mlxq.errors import SetupError
from mlxq.files import opened
from mlxq_bulk.rows import Row


def parquet(path: Path) -> Iterator[Row]:
    rows = (cells for batch in batches(path, 1024) for cells in _rows(batch))
    for number, cells in enumerate(rows, start=1):
        yield Row.of(f"row {number}", cells)


def batches(path: Path, rows: int) -> Iterator[Any]:
    with opened(path) as file:
        table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        if len(set(names := table.schema_arrow.names)) < len(names):
            raise SetupError("two of its columns have one name; rename one")
        yield from table.iter_batches(rows, use_threads=False)


def _rows(batch: Any) -> Iterator[dict[str, Any]]:
    names = batch.schema.names
    for values in zip(*map(_values, batch.columns), strict=True):
        yield dict(zip(names, values, strict=True))


def _values(column: Any) -> list[Any]:
    """Return a column's values. A time that is finer than Python's microseconds becomes text."""
    try:
        return list(column.to_pylist())
    except ValueError:
        if (as_text := _times_as_text(column.type)) == column.type:
            raise
    values = column.cast(as_text).to_pylist()
    for place, cell in enumerate(column):
        with contextlib.suppress(ValueError):
            values[place] = cell.as_py()
    return list(values)


def _times_as_text(kind: Any) -> Any:
    if pyarrow.types.is_struct(kind):
        return pyarrow.struct([field.with_type(_times_as_text(field.type)) for field in kind])
    if pyarrow.types.is_list(kind):
        return pyarrow.list_(kind.value_field.with_type(_times_as_text(kind.value_type)))
    return pyarrow.string() if getattr(kind, "unit", None) == "ns" else kind
