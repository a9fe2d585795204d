"""Reads and extends a pandas or polars DataFrame, an Arrow table, or a list of dicts.

Each library is known by its classes' module, and is imported only by whoever made the frame.
"""

import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mlxq.errors import SetupError

_BATCH = 4096


def library_of(value: Any) -> str | None:
    """Return which kind of frame a value is, or None if it is no frame."""
    for library, names in (
        ("pandas", ["DataFrame"]),
        ("polars", ["DataFrame"]),
        ("pyarrow", ["Table", "RecordBatch"]),
    ):
        module = sys.modules.get(library)
        if module and isinstance(value, tuple(getattr(module, name) for name in names)):
            return library
    if not isinstance(value, list | tuple):
        return None
    return "dicts" if not value or any(isinstance(each, Mapping) for each in value) else None


def as_frame(rows: Any) -> Any:
    """Return any iterable of rows as a list of dicts. A frame or a path is returned as it is."""
    if library_of(rows) not in (None, "dicts") or isinstance(rows, str | os.PathLike):
        return rows
    is_column = type(rows).__name__ == "Series"
    if (
        not isinstance(rows, Iterable)
        or isinstance(rows, Mapping | bytes)
        or is_column
        or hasattr(rows, "collect")
    ):
        raise SetupError(
            f"cannot read a {type(rows).__name__}: give a path, a pandas or polars DataFrame, an "
            "Arrow table, or rows such as dicts"
        )
    names = [column[0] for column in getattr(rows, "description", None) or ()]  # It is a cursor.
    return [_as_dict(row, names) for row in rows]


def _as_dict(row: Any, names: list[str]) -> Any:
    if isinstance(row, Mapping | str | os.PathLike):
        return row
    if dataclasses.is_dataclass(row) and not isinstance(row, type):
        return dataclasses.asdict(row)
    for method in ("_asdict", "model_dump"):  # A named tuple, a row of SQLAlchemy's, or pydantic's.
        if hasattr(row, method):
            return getattr(row, method)()
    if hasattr(row, "keys"):
        return dict(row)
    if names:
        return dict(zip(names, row, strict=True))
    raise SetupError(
        f"a row is a {type(row).__name__}, which does not name its columns; give dicts"
    )


def column_names(frame: Any) -> list[str]:
    if (library := library_of(frame)) == "dicts":
        if odd := [at for at, row in enumerate(frame) if not isinstance(row, Mapping)]:
            raise SetupError(f"item {odd[0]} of the list is not a dict, as the others are")
        return list({str(name): None for row in frame for name in row})
    return list(map(str, frame.column_names if library == "pyarrow" else frame.columns))


def rows_of(frame: Any, names: list[str]) -> Iterator[dict[str, Any]]:
    """Yield these cells of each row as Python's own values. Whatever is missing is None."""
    if (library := library_of(frame)) == "dicts":
        for row in frame:
            cells = {str(name): value for name, value in row.items()}
            yield {name: _plain(cells.get(name)) for name in names}
        return
    every = column_names(frame)
    if twice := [name for name in names if every.count(name) > 1]:
        raise SetupError(f"the frame has two columns named {twice[0]!r}; rename one")
    for start in range(0, len(frame), _BATCH):
        part = frame.iloc if library == "pandas" else frame
        part = part[start : start + _BATCH]
        columns = [_values(library, part, every.index(name)) for name in names]
        yield from (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))


def _values(library: str | None, frame: Any, place: int) -> Any:
    if library != "pandas":
        return (
            frame.to_series(place).to_list()
            if library == "polars"
            else frame.column(place).to_pylist()
        )
    column = frame.iloc[:, place]
    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return [None if is_missing else _plain(value) for value, is_missing in pairs]


def _plain(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    return value.tolist() if hasattr(value, "tolist") else value


def with_named_index(frame: Any) -> Any:
    """Return the frame with each level of a pandas index that has a name of its own as a column."""
    if library_of(frame) != "pandas":
        return frame
    names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(names) if names else frame


def extended(frame: Any, places: list[int] | None, arrays: dict[str, Any]) -> Any:
    """Return a copy of a frame, or of its rows at these places, with these Arrow columns."""
    library = library_of(frame)
    if library == "polars":
        series = sys.modules[library].Series
        frame = frame if places is None else frame[places]
        return frame.with_columns(series(name, array) for name, array in arrays.items())
    if library == "pyarrow":
        frame = frame if places is None else frame.take(places)
        for name, array in arrays.items():
            frame = frame.append_column(name, array)
        return frame
    frame = frame.copy() if places is None else frame.iloc[places].copy()
    for name, array in arrays.items():
        frame[name] = _for_pandas(array).set_axis(frame.index)
    return frame


def _for_pandas(array: Any) -> Any:
    """By default a column of integers or booleans would lose its type to its first null."""
    pandas = sys.modules["pandas"]
    if array.type.num_fields:
        return pandas.Series(array.to_pylist(), dtype=object)
    nullable = {"int64": pandas.Int64Dtype(), "bool": pandas.BooleanDtype()}
    return array.to_pandas(types_mapper=lambda kind: nullable.get(str(kind)), date_as_object=False)
