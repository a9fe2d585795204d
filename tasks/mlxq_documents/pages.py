"""What a document's reader gives, and the limits on it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

MAX_BYTES = 512 << 20
MAX_PAGES = 2000
MAX_CHARACTERS = 32 << 20
MAX_PIXELS = 200_000_000
MAX_NESTING = 10
"""Mail may be attached to mail up to this depth."""
MEMORY = 3 << 30
SECONDS = 60
"""By default, this is how long one page or one run of `--convert` may take."""

ENCRYPTED = "it is encrypted or needs a password; save an unlocked copy"


class Page(NamedTuple):
    text: str
    is_from_ocr: bool = False
    image: str = ""
    """Under `--vision`, a page that the model is to see has this URL and no text."""


class Skipped(NamedTuple):
    """An attachment that could not be read, and why."""

    note: str


class Unreadable(Exception):
    """The message says what is wrong with the file."""


Pages = Iterator[Page | Skipped]
ReadFile = Callable[[str, bytes], Pages]
"""Reads a file, given its name and its bytes."""


def require_few_pages(count: int) -> None:
    if count > MAX_PAGES:
        raise Unreadable(f"it has more than the limit of {MAX_PAGES:,} pages; split the file")


def table_text(rows: Iterable[Iterable[Any]]) -> str:
    """Return a line for each row that has something. An empty cell keeps its place."""
    lines = (" | ".join(" ".join(cell.split()) for cell in row).rstrip(" |") for row in rows)
    return "\n".join(filter(None, lines))
