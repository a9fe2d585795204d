"""A row of a file, and its values as text."""

import contextlib
import datetime
import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Sequence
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
    shown: dict[str, str] = field(default_factory=dict)
    """The text of each cell that its workbook shows otherwise than as its value."""
    pages: tuple[tuple[int, int], ...] | None = None
    """If the row is a file, each page's start in its text, with the page's number."""
    images: dict[str, str] = field(default_factory=dict)
    """The URL of each page that the model is to see, by the mark that its text has for it."""

    @property
    def size(self) -> int:
        return len(self.json) + sum(map(len, self.images.values()))

    @property
    def seen(self) -> dict[str, Any]:
        """The cells as a person sees them, which is how the model gets them."""
        return self.cells | self.shown if self.shown else self.cells

    def page_at(self, place: int) -> int:
        return max((page for start, page in self.pages or () if start <= place), default=1)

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
    include: Sequence[str] | None = None
    per: str | None = None
    convert: str | None = None
    convert_timeout: float | None = None
    vision: bool = False
    is_long: bool = False
    """Whether long texts are expected, which shows that a text file may be a document."""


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


def digest(value: Any) -> bytes:
    """Return a short key for a JSON value."""
    return hashlib.blake2b(json.dumps(value, default=str).encode(), digest_size=16).digest()


def folded(text: str) -> str:
    """Return a text for comparing, whatever its case, its spacing and the form of its accents."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def whole_text(value: Any) -> str:
    """Return a value as text with any lone surrogate escaped, since a table cannot hold one."""
    return as_text(value).encode(errors="backslashreplace").decode()


def unpacked(cell: str, is_list: bool) -> Any:
    """Return the JSON in a cell. A person may also type a list with semicolons or commas."""
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(cell), dict | list):
            return value
    items = re.split("[;\n]" if re.search("[;\n]", cell) else ",", cell)
    return (
        list(filter(str.strip, items))
        if is_list and not cell.lstrip().startswith(("[", "{"))
        else cell
    )


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
