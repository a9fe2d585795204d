"""A row of a file, and its values as text."""

import datetime
import json
import math
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any


@dataclass(frozen=True)
class Row:
    place: str
    """Where a person would look for the row, such as "line 3"."""
    json: str
    cells: dict[str, Any]
    problem: str | None = None
    formats: dict[str, str] = field(default_factory=dict)
    """The number format of each cell, if the row comes from a workbook."""

    @classmethod
    def of(cls, place: str, cells: dict[str, Any], **rest: Any) -> "Row":
        return cls(place, as_json(cells), cells, **rest)


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading a file. One that is None is worked out from the file."""

    columns: tuple[str, ...] = ()
    """The columns that the prompt needs. They show which row is the header."""
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    quotes: bool = True


def as_json(value: Any) -> str:
    """Return a value as JSON.

    A decimal keeps its digits, and a type that JSON lacks becomes text.
    """
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        if isinstance(value, dict):
            return f"{{{', '.join(f'{as_json(str(k))}: {as_json(v)}' for k, v in value.items())}}}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(as_json, value))}]"
        if isinstance(value, Decimal) and value.is_finite():
            return str(value)
        return "null" if _is_nan(value) else as_json(as_text(value))


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or _is_nan(value):
        return ""
    if isinstance(value, bool | dict | list | tuple):
        return as_json(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def folded(text: str) -> str:
    """Return a text in a form for comparing, which ignores letter case and spacing."""
    return " ".join(text.casefold().split())


def whole_text(value: Any) -> str:
    """Return a value as text with any lone surrogate escaped, since a table cannot hold one."""
    return as_text(value).encode(errors="backslashreplace").decode()


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
