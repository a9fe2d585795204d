"""Converts a number, a date or a time from the way it is printed to its value in JSON."""

import datetime
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from mlxq.values import Found
from mlxq.values.dates import find_dates, find_times
from mlxq.values.numbers import find_numbers

NUMBERS = ("number", "integer")
FORMATS = ("date", "time", "date-time", "time-local", "date-time-local")
MAX_LENGTH = 200

_WIDE_MARKS = str.maketrans("\uff0e\uff0c\uff0d\uff0f\uff1a", ".,-/:")
_IN_WORDS = re.compile(
    r"[\xbc-\xbe\u2150-\u215e]|\b(half|quarter|noon|midday)\b|#DIV/", re.IGNORECASE
)
"""A text that has one of these says more than its digits do."""


def kind_of(schema: Any) -> str | None:
    """Return the type or the format of a subschema whose values are read as printed."""
    if not isinstance(schema, dict) or "enum" in schema or "const" in schema:
        return None
    named = schema.get("type", "string")
    types = {str(name) for name in (named if isinstance(named, list) else [named])} - {"null"}
    if types and types <= {*NUMBERS}:
        return max(types)  # A number may be an integer too.
    return schema["format"] if types == {"string"} and schema.get("format") in FORMATS else None


def read(text: str, kind: str, locale: str | None) -> Found[Any]:
    """Return the values that a text can stand for. There are none unless it holds exactly one."""
    nothing, text = Found[Any](0, len(text), []), text.translate(_WIDE_MARKS)
    if len(text) > MAX_LENGTH or _IN_WORDS.search(text):
        return nothing
    if kind in NUMBERS:
        number = _only(find_numbers(text, locale))
        return _spelled(number, lambda value: _json_number(value, kind)) if number else nothing
    dates = find_dates(text, locale)
    date = _only(dates)
    if kind == "date":
        return _spelled(date, datetime.date.isoformat) if date else nothing
    time = _only(find_times(text, dates))
    if time is None and date and not re.search(r"\d", text[: date.start] + text[date.end :]):
        time = Found(0, 0, [datetime.time()] if kind.startswith("date") else [])
    if time is None or not time.likely:
        return nothing
    clock = _json_time(time.likely[0], has_zone=not kind.endswith("-local"))
    if kind.startswith("time"):
        return Found(time.start, time.end, [clock])
    return _spelled(date, lambda day: f"{day}T{clock}") if date else nothing


def likely_readings(text: str, readings: list[Any], locale: str) -> list[Any]:
    """Return those of a text's `readings` that are likely under a locale."""
    kind = "date" if isinstance(readings[0], str) else "number"
    likely = read(text, kind, locale).likely
    # A date and time begins with its date, and only that depends on the locale.
    return [
        each
        for value in likely
        for each in readings
        if value == (each[:10] if kind == "date" else each)
    ]


def _only(found: Iterable[Found[Any]]) -> Found[Any] | None:
    every = list(found)
    return every[0] if every and all(each.likely == every[0].likely for each in every) else None


def _spelled(found: Found[Any], spell: Callable[[Any], Any]) -> Found[Any]:
    likely, unlikely = (
        [each for each in map(spell, values) if each is not None]
        for values in (found.likely, found.unlikely)
    )
    return Found(found.start, found.end, likely, unlikely)


def _json_number(value: Decimal, kind: str) -> int | float | None:
    is_whole = value == value.to_integral_value()
    if kind == "integer":
        return int(value) if is_whole else None
    return int(value) if is_whole and int(value.as_tuple().exponent) >= 0 else float(value)


def _json_time(time: datetime.time, has_zone: bool) -> str:
    """A format that demands a zone gets UTC if the text names none."""
    zone = (time.tzinfo or datetime.UTC) if has_zone else None
    return time.replace(tzinfo=zone).isoformat().replace("+00:00", "Z")
