"""Reads JSONL and JSON."""

import contextlib
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NoReturn, TextIO

from pydantic_core import from_json

from mlxq.errors import SetupError
from mlxq.text import as_json, folded
from mlxq_bulk.rows import ReadOptions, Row

MAX_DEPTH = 200

_SPACE = re.compile(r"\s*")
_EDGE = 2048
_PAIR = r'"(?:[^"\\]|\\.)*+"\s*:\s*"(?:[^"\\]|\\.)*+"'
_LAST_STRINGS = re.compile(rf",\s*({_PAIR}(?:\s*,\s*{_PAIR})*)\s*\}}\s*$")
_NO_OBJECT = 'it is not an object such as {"text": "..."}'


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


_decoder = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse)


def lines_of_json(file: TextIO, longest: int | None = None) -> Iterator[Row]:
    """Yield a row for each line that is not blank. A bad line gives a row with a problem."""
    for number, line in enumerate(iter(lambda: file.readline(longest or -1), ""), start=1):
        if len(line) == longest and not line.endswith("\n"):
            yield _too_large(f"line {number}", line, file)
            continue
        # Joined files have a byte-order mark at each join.
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        try:
            yield _row(f"line {number}", _decoder.decode(line), line)
        except (ValueError, RecursionError) as error:
            cause = str(error).replace(": line 1 column", " at column").partition(" (char")[0]
            yield Row(f"line {number}", as_json(line), {"line": line}, f"it is not JSON: {cause}")


def _too_large(place: str, start: str, file: TextIO) -> Row:
    """Pass over the rest of a line, and keep the short strings that begin or end its object."""
    size, end = len(start), start[-_EDGE:]
    while not end.endswith("\n") and (more := file.readline(1 << 20)):
        size, end = size + len(more), (end + more)[-_EDGE:]
    cells: dict[str, Any] = {}
    with contextlib.suppress(ValueError):
        cells |= from_json(start[:_EDGE].lstrip("\ufeff"), allow_partial=True)
    if last := _LAST_STRINGS.search(end):
        with contextlib.suppress(ValueError):
            cells |= json.loads("{" + last[1] + "}")
    return Row.of(place, {k: v for k, v in cells.items() if isinstance(v, str)}, too_large=size)


def whole_json(text: str, reading: ReadOptions) -> Iterator[Row]:
    """Yield the rows of an array, of an object around one array, or of a run of objects."""
    values, at = [], 0
    try:
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = _decoder.raw_decode(text, at)
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"it is not JSON: {error}") from None
    if len(values) == 1:
        values = _unwrapped(values[0], reading)
    for number, value in enumerate(values, start=1):
        text = json.dumps(value, default=str) if _is_too_deep(value) else as_json(value)
        yield _row(f"item {number}", value, text)


def _unwrapped(value: Any, reading: ReadOptions) -> list[Any]:
    if isinstance(value, list):
        return value
    if not isinstance(value, dict):
        return [value]
    wanted = set(map(folded, reading.columns))
    lists = [k for k, v in value.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if own := [inner for key, inner in value.items() if folded(key) in wanted]:
        has_rivals = any(wanted & set(map(folded, value[key][0])) for key in lists)
        if has_rivals or all(isinstance(inner, dict | list) for inner in own):
            raise SetupError(
                "it could be one row or many. Save it as an array of objects, as pandas does with "
                "orient='records'"
            )
        return [value]
    if len(lists) > 1:
        raise SetupError(f"its rows could be under any of {', '.join(lists)}; keep one list")
    return list(value[lists[0]]) if lists else [value]


def _row(place: str, value: Any, text: str) -> Row:
    if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
        return Row(place, text, {"line": text}, f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        return Row(place, text, value, is_verbatim=True)
    return Row(place, text, {"line": text}, _NO_OBJECT)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        inner = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        )
        if not (level := [each for values in inner for each in values]):
            return False
    return True
