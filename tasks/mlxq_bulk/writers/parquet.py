"""Writes Parquet."""

import datetime
import itertools
import logging
from array import array
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetWriter

from mlxq.text import whole_text
from mlxq_bulk.readers.parquet import batches
from mlxq_bulk.writers import Column, Line

log = logging.getLogger("mlxq.bulk")

GROUP_ROWS = 8192

_TYPES = {
    str: pyarrow.string(),
    int: pyarrow.int64(),
    float: pyarrow.float64(),
    bool: pyarrow.bool_(),
    array: pyarrow.list_(pyarrow.float32()),
    datetime.date: pyarrow.date32(),
    datetime.datetime: pyarrow.timestamp("us"),
}


def write_parquet(
    path: Path, columns: list[Column], lines: Callable[[], Iterator[Line]], original: Path | None
) -> None:
    """Write a table.

    A Parquet input's columns are copied, and any other that mixes types is text.
    """
    chosen = _kinds_of(columns, lines())
    for column, kind in zip(columns, chosen, strict=True):
        if kind is str and column.kind in (int, float, bool, datetime.date):
            log.warning(
                "The column %r is text, since not all of its values have its type.", column.name
            )
    names, rows = [whole_text(column.name) for column in columns], (line.values for line in lines())

    def tables() -> Iterator[Any]:
        for batch in batches(original, GROUP_ROWS) if original else itertools.repeat(None):
            arrays = [] if batch is None else batch.columns
            group = list(itertools.islice(rows, GROUP_ROWS if batch is None else len(batch)))
            if not group:
                return
            for kind, *values in list(zip(chosen, *group, strict=True))[len(arrays) :]:
                arrays.append(_array(values, kind))
            yield pyarrow.table(arrays, names)

    first = next(rest := tables())
    with ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], rest):
            writer.write_table(table)


def arrays_of(columns: list[Column], lines: list[Line]) -> dict[str, Any]:
    """Return each column as an Arrow array, of the type that it would have in a file."""
    return {
        column.name: _array([line.values[at] for line in lines], kind)
        for at, (column, kind) in enumerate(zip(columns, _kinds_of(columns, lines), strict=True))
    }


def _kinds_of(columns: list[Column], lines: Iterable[Line]) -> list[Any]:
    seen: list[set[Any]] = [{(c.item_kind,) if c.kind is list else c.kind} for c in columns]
    for line in lines:
        for kinds, value in zip(seen, line.values, strict=True):
            kinds.update(_kinds(value))
    return [_choose(kinds) for kinds in seen]


def _array(values: list[Any], kind: Any) -> Any:
    return pyarrow.array([_convert(value, kind) for value in values], _arrow_type(kind))


def _kinds(value: Any) -> set[Any]:
    """Return a value's types.

    A tuple means a list, and "long" an integer that a float would round.
    """
    if value is None:
        return set()
    if isinstance(value, list):
        return {(kind,) for item in value for kind in _kinds(item) or [None]} or {(None,)}
    if isinstance(value, Decimal):
        return {float if Decimal(repr(float(value))) == value else Decimal}
    if type(value) is int and abs(value) > 2**53:
        return {int, "long"} if abs(value) < 2**63 else {Decimal}
    return {type(value)}


def _choose(kinds: set[Any]) -> Any:
    kinds = kinds - {None}
    if kinds and all(isinstance(kind, tuple) for kind in kinds):
        items = {kind[0] for kind in kinds} - {None}
        item = _choose(items)
        return (item,) if item in items else str
    if kinds == {int, float}:
        return float
    kinds -= {"long"}
    return next(iter(kinds)) if len(kinds) == 1 and kinds <= _TYPES.keys() else str


def _arrow_type(kind: Any) -> Any:
    return pyarrow.list_(_arrow_type(kind[0])) if isinstance(kind, tuple) else _TYPES[kind]


def _convert(value: Any, kind: Any) -> Any:
    if value is None:
        return None
    if kind is array:
        return value.tolist()
    if isinstance(kind, tuple):
        return [_convert(item, kind[0]) for item in value]
    return whole_text(value) if kind is str else float(value) if kind is float else value
