"""Turns a row into the columns of the table `rows`, and back."""

import hashlib
import json
from decimal import Decimal
from typing import Any

from mlxq.text import as_text, folded, whole_text
from mlxq_bulk.cell_types import tagged, untagged
from mlxq_bulk.rows import FileFacts, Row, digest

_PLAIN = frozenset((str, int, bool, type(None)))
_with_decimals = json.JSONDecoder(parse_float=Decimal).decode


def stored(row: Row) -> tuple[bytes, str | None, bytes]:
    """Return a row's `digest`, its `extra` and its `cells`."""
    cells = known_by = row.json.encode(errors="backslashreplace")
    is_plain = row.is_verbatim or _PLAIN.issuperset(map(type, row.cells.values()))
    if is_plain and not (row.problem or row.formats or row.shown or row.file):
        return hashlib.blake2b(cells, digest_size=16).digest(), None, cells
    extra: dict[str, Any] = {
        name: value
        for name in ("problem", "formats", "shown", "pages", "images", "file")
        if (value := getattr(row, name))
    }
    if row.problem:
        extra["cells"] = json.loads(json.dumps(row.cells, default=as_text))
    elif not is_plain:
        extra["types"] = {name: tag for name, cell in row.cells.items() if (tag := tagged(cell))}
    if row.shown:
        known_by += digest(row.shown)
    if row.file and not row.file.text_digest:  # Files that have no text differ only in their bytes.
        known_by += row.file.digest.encode()
    return hashlib.blake2b(known_by, digest_size=16).digest(), json.dumps(extra), cells


def restored(label: str, extra: str | None, cells: bytes) -> Row:
    text = cells.decode()
    if extra is None:
        return Row(label, text, _with_decimals(text), is_verbatim=True)
    more = json.loads(extra)
    if (values := more.pop("cells", None)) is None:
        types = more.pop("types", None)
        values = _with_decimals(text) if types is None else json.loads(text)
        values |= {name: untagged(tag) for name, tag in (types or {}).items()}
    if "file" in more:
        more["file"] = FileFacts(*more["file"])
        more["pages"] = tuple(map(tuple, more.get("pages", ())))
    return Row(label, text, values, **more)


def file_and_page(row: Row) -> tuple[bytes | None, int | None]:
    if not row.file:
        return None, None
    page = 0 if row.file.is_pending else row.cells.get("page") or -1
    return digest([row.cells["file"], row.file.digest]), page


def label_of(row: Row) -> str:
    """A file's name may hold a lone surrogate, which SQLite refuses."""
    return row.place if row.place.isascii() else whole_text(row.place)


def name_of(row: Row, key: list[str]) -> bytes | None:
    """Return the digest of a row's key, or None if it lacks one. A file's page is part of it."""
    cells = {folded(name): cell for name, cell in row.cells.items()}
    values = [as_text(row.cells.get(name, cells.get(folded(name)))).strip() for name in key]
    page = [as_text(row.cells.get("page"))] if row.file else []
    return digest(values + page) if any(values) else None
