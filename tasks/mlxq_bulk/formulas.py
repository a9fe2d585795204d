"""Keeps a formula pointing at the same cells of a table when that is written again.

A reference follows its column by name. It follows its own row, and a range over all the rows grows
and shrinks with them. Any other row is kept as sorting in a spreadsheet would keep it.
"""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_CELL, _COLUMN, _ROW = r"\$?[A-Z]{1,3}\$?\d{1,7}", r"\$?[A-Z]{1,3}", r"\$?\d{1,7}"
_TOKEN = re.compile(
    r'"(?:[^"]|"")*"|\[[^\]]*\](?:[\w.]+![\w$:]+)?|'
    r"(?<![\w.$])(?:(?P<sheet>'(?:[^']|'')+'|[\w.]+)!)?"
    rf"(?P<ends>{_CELL}(?::{_CELL})?|{_COLUMN}:{_COLUMN})(?![\w.(!\[])|'(?:[^']|'')*'",
    re.IGNORECASE,
)
_END = re.compile(r"(\$?)([A-Z]+)(\$?)(\d*)")
BROKEN = "#REF!"


@dataclass
class Frame:
    """Where a table is in its sheet."""

    title: str = ""
    columns: list[str] = field(default_factory=list)
    header: int = 1
    last: int = 0


def portable(formula: str, frame: Frame, row: int | None) -> list[Any]:
    """Return a formula as texts and references. `row` is its own, if it stands in the table."""
    parts: list[Any] = []
    done = 0
    for found in _TOKEN.finditer(formula):
        sheet = (found["sheet"] or "").strip("'").replace("''", "'")
        is_of_the_table = sheet.casefold() == frame.title.casefold() if sheet else row is not None
        if found["ends"] and is_of_the_table:
            ends = [_END.findall(end)[0] for end in found["ends"].upper().split(":")]
            parts += [formula[done : found.start("ends")], _reference(ends, frame, row)]
            done = found.end()
    return [*parts, formula[done:]]


def _reference(ends: list[tuple[str, str, str, str]], frame: Frame, row: int | None) -> list[Any]:
    """Each end is a column's `$` and name, and a row's `$`, what it counts from, and its offset."""
    numbers = [int(end[3] or 0) for end in ends]
    is_running = row is not None and ends[0][2] != ends[-1][2]  # As in SUM($C$2:C9).
    is_own_row = numbers[0] == numbers[-1] == row
    spans_all = len(ends) == 2 and 0 < numbers[0] <= frame.header + 1 and numbers[1] >= frame.last
    found = []
    for at, (column_sign, letters, row_sign, digits) in enumerate(ends):
        index, number = _index(letters), numbers[at]
        column = frame.columns[index] if index < len(frame.columns) else index - len(frame.columns)
        if not digits:
            origin, start = "none", 0
        elif spans_all and not is_running and not is_own_row:
            origin, start = ("last", frame.last) if at else ("top", frame.header)
        elif row is not None and not row_sign:
            origin, start = "own", row
        else:
            origin, start = (
                "top" if number <= frame.header + (len(ends) - 1) else "fixed",
                frame.header,
            )
        found.append([column_sign, column, row_sign, origin, number - start])
    return found


def placed(parts: list[Any], columns: dict[str, int], row: int, last: Callable[[], int]) -> str:
    """Return a formula for a table whose header is its first row, given its columns' indexes."""
    return "".join(
        part if isinstance(part, str) else _spelled(part, columns, row, last) for part in parts
    )


def names_other_rows(parts: list[Any]) -> bool:
    """Return whether a formula means something else once the table's rows have moved."""
    ends = (end for part in parts if not isinstance(part, str) for end in part)
    return any(origin == "fixed" or (origin == "own" and offset) for *_, origin, offset in ends)


def _spelled(ends: list[Any], columns: dict[str, int], row: int, last: Callable[[], int]) -> str:
    texts = []
    for column_sign, column, row_sign, origin, offset in ends:
        index = len(columns) + column if isinstance(column, int) else columns.get(column)
        number = offset + (last() if origin == "last" else row if origin == "own" else 1)
        if index is None or (number < 1 and origin != "top"):
            return BROKEN
        digits = "" if origin == "none" else str(min(max(number, 1), 1 << 20))
        texts.append(f"{column_sign}{letters_of(index)}{row_sign}{digits}")
    return ":".join(texts)


def _index(letters: str) -> int:
    return sum((ord(each) - 64) * 26**at for at, each in enumerate(reversed(letters))) - 1


def letters_of(index: int) -> str:
    return (letters_of(index // 26 - 1) if index > 25 else "") + string.ascii_uppercase[index % 26]
