"""Writes what a reader sees of a sheet, and counts the rest in its look's `left_out`."""

import datetime
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from openpyxl.utils import get_column_letter

from mlxq.text import as_text
from mlxq_documents.pages import table_text
from mlxq_documents.workbooks.looks.look import (
    WHITE,
    Colour,
    LeftOut,
    Look,
    Place,
    Range,
    Run,
    Style,
)
from mlxq_documents.workbooks.sheets import Cell, is_blank, section_for

ALIKE = 12
"""Two colours look the same if no channel differs by more than this."""
_NAMED = ("[black]", "[blue]", "[cyan]", "[green]", "[magenta]", "[red]", "[white]", "[yellow]")


def seen_lines(rows: Iterable[list[Cell]], look: Look) -> Iterator[str]:
    cells = {
        (row, column): cell
        for row, found in enumerate(rows)
        for column, cell in enumerate(found)
        if cell.value not in (None, "")
    }
    moved = _merge(cells, look)
    unsure = (place for place in cells if _may_be_faint(place, cells[place], look))
    repainted = {place for _, place in _within(unsure, look.repainted)}
    table: dict[int, dict[int, str]] = {}
    hidden: set[tuple[LeftOut, int]] = set()
    for place, cell in cells.items():
        row, column = moved.get(place, place)
        if row in look.hidden_rows:
            hidden.add((LeftOut.ROW, row))
        elif column in look.hidden_columns:
            hidden.add((LeftOut.COLUMN, column))
        elif text := _cell_text(place, cell, look, place in repainted).strip():
            table.setdefault(row, {})[column] = text
    look.left_out.update(kind for kind, _ in hidden)
    yield table_text(_aligned(table))
    for name, runs, at in look.labels:
        row, column = moved.get(at, at) if at else (-1, -1)
        if row in look.hidden_rows or column in look.hidden_columns:
            look.left_out[LeftOut.COMMENT] += 1
        elif text := _runs_text(runs, None, look).strip():
            where = f" on {get_column_letter(column + 1)}{row + 1}" if at else ""
            yield f"{name}{where}: {text}"


def _aligned(table: dict[int, dict[int, str]]) -> Iterator[list[str]]:
    """An empty cell keeps its place, unless its whole column is empty."""
    columns = sorted({column for row in table.values() for column in row})
    for _, row in sorted(table.items()):
        yield [row.get(column, "") for column in columns[: bisect_right(columns, max(row))]]


def _merge(cells: dict[Place, Cell], look: Look) -> dict[Place, Place]:
    """Drop the covered cells. Return where each range shows, since its corner may be hidden."""
    moved = {}
    for (top, left, bottom, right), place in _within(cells, look.merged):
        if place == (top, left):
            row = next((at for at in range(top, bottom + 1) if at not in look.hidden_rows), top)
            shown = (at for at in range(left, right + 1) if at not in look.hidden_columns)
            moved[place] = row, next(shown, left)
        elif cells.pop(place, None):
            look.left_out[LeftOut.MERGED] += 1
    return moved


def _within(places: Iterable[Place], ranges: list[Range]) -> Iterator[tuple[Range, Place]]:
    """A range may span a million rows, so only the places that hold something are visited."""
    columns: dict[int, list[int]] = {}
    for row, column in sorted(places) if ranges else ():
        columns.setdefault(row, []).append(column)
    rows = list(columns)
    for each in ranges:
        for row in _between(rows, each.top, each.bottom):
            yield from ((each, (row, at)) for at in _between(columns[row], each.left, each.right))


def _between(numbers: list[int], first: int, last: int) -> list[int]:
    return numbers[bisect_left(numbers, first) : bisect_right(numbers, last)]


def _may_be_faint(place: Place, cell: Cell, look: Look) -> bool:
    style = look.styles.get(place, Style())
    is_white = "[white]" in (cell.format or "").lower()
    return is_white or place in look.runs or _is_alike(style.font.colour, style.background)


def _cell_text(place: Place, cell: Cell, look: Look, is_repainted: bool) -> str:
    font, background, format = look.styles.get(place, Style())
    if format and not cell.format:
        cell = Cell.of(cell.value, format)
    section = section_for(cell.value, cell.format or "General")
    if cause := look.unseen.get(place) or (LeftOut.BLANKED if is_blank(section) else None):
        look.left_out[cause] += 1
        return ""
    for token in map(str.lower, section):
        if token in _NAMED or token.startswith("[color"):  # It overrides the font's colour.
            font = font._replace(colour=WHITE if token == "[white]" else None)
    is_moment = isinstance(cell.value, datetime.datetime)
    text = cell.shown or (str(cell.value) if is_moment else as_text(cell.value))
    runs = look.runs.get(place) or [Run(text, font)]
    return _runs_text(runs, None if is_repainted else background, look)


def _runs_text(runs: list[Run], background: Colour | None, look: Look) -> str:
    parts, causes, was_raised = [], set(), False
    for text, font in runs:
        if font.is_struck and text.strip():
            causes.add(LeftOut.STRUCK)
            parts.append(" " * (text != text.strip()))
        elif _is_alike(font.colour, background) and text.strip():
            causes.add(LeftOut.FAINT)
            parts.append(" ")
        elif text:
            is_apart = font.is_raised != was_raised and text[0].isdigit()
            parts.append(" " * is_apart + text)
            was_raised = font.is_raised
    look.left_out.update(causes)
    return "".join(parts)


def _is_alike(one: Colour | None, other: Colour | None) -> bool:
    if one is None or other is None:
        return False
    return all(abs(a - b) <= ALIKE for a, b in zip(one, other, strict=True))
