"""Stores a cell whose type JSON lacks, such as a date, so that it comes back as it was."""

import contextlib
import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from mlxq.text import as_text

_TYPES: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime.datetime, as_text, datetime.datetime.fromisoformat),
    "date": (datetime.date, as_text, datetime.date.fromisoformat),
    "time": (datetime.time, as_text, datetime.time.fromisoformat),
    "duration": (
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "float": (float, str, float),
}
"""Each type's name, with the type and the functions that store and restore a value of it."""


def tagged(value: Any) -> list[Any] | None:
    """Return a value with the name of its type, or None if its JSON or its text will do."""
    for name, (kind, store, restore) in _TYPES.items():
        if isinstance(value, kind):
            with contextlib.suppress(ValueError):
                if as_text(restore(stored := store(value))) == as_text(value):
                    return [name, stored]
            break
    return None


def untagged(stored: list[Any]) -> Any:
    return _TYPES[stored[0]][2](stored[1])
