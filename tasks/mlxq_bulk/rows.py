"""A row of a file, and its values as text."""

import bisect
import contextlib
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mlxq.text import as_json

REPEATED = 2000
"""An input cell of more characters than this stands only in the row of its first item."""


class FileFacts(NamedTuple):
    """What is known of the file that a row was read from."""

    digest: str = ""
    """The digest of its bytes."""
    text_digest: str = ""
    """The digest of its whole text. It is empty if the file could not be read."""
    is_pending: bool = False
    """Whether the file has yet to be converted, so that the row stands in for its real rows."""

    @classmethod
    def of(cls, own: str, pages: list[str]) -> "FileFacts":
        words = " ".join(pages).split()
        return cls(own, digest(words).hex() if words else "")


@dataclass(slots=True)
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
    file: FileFacts | None = None
    is_verbatim: bool = False
    """Whether `cells` were read from `json`, with each fraction as a `Decimal`."""
    too_large: int = 0
    """The size of a line that was too large to read. The row then has only its short cells."""

    @property
    def size(self) -> int:
        return len(self.json) + sum(map(len, self.images.values()))

    @property
    def seen(self) -> dict[str, Any]:
        """The cells as a person sees them, which is how the model gets them."""
        return self.cells | self.shown if self.shown else self.cells

    def page_at(self, place: int) -> int:
        before = bisect.bisect(self.pages or (), place, key=lambda page: page[0])
        return self.pages[before - 1][1] if self.pages and before else 1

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
    ocr: str | None = None
    is_long: bool = False
    """Whether long texts are expected, which shows that a text file may be a document."""
    longest_line: int | None = None
    """Of a longer line of JSONL, only the short strings at its top level are read."""


def digest(value: Any) -> bytes:
    """Return a short key for a JSON value."""
    return hashlib.blake2b(json.dumps(value, default=str).encode(), digest_size=16).digest()


def unpacked(cell: str, is_list: bool) -> Any:
    """Return the JSON in a cell. A person may also type a list with semicolons or commas."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(cell), dict | list):
            return value
    items = re.split("[;\n]" if re.search("[;\n]", cell) else ",", cell)
    return (
        list(filter(str.strip, items))
        if is_list and not cell.lstrip().startswith(("[", "{"))
        else cell
    )
