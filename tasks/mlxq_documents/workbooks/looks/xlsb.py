"""Tells how the sheets of an xlsb file look."""

import functools
from collections.abc import Callable
from zipfile import ZipFile

from mlxq_documents.workbooks.looks.look import COLUMNS, ROWS, Look, Range, Style
from mlxq_documents.workbooks.looks.package import Part
from mlxq_documents.workbooks.looks.xlsb_records import integer, records, string
from mlxq_documents.workbooks.looks.xlsb_styles import Styles, has_runs

_ROW, _SHARED_CELL, _SHARED_STRING, _COLUMNS, _RICH_CELL = 0, 7, 19, 60, 62
_SHEET, _MERGED, _PIVOT, _TABLE, _RULES, _BACKGROUND = 156, 176, 314, 343, 461, 562
_CELLS = {*range(2, 12), _RICH_CELL}
_HIDDEN_ROW, _HIDDEN_COLUMNS = 0x10, 0x01


def xlsb_looks(archive: ZipFile) -> dict[str, Callable[[], Look]]:
    book, looks = Part(archive, "xl/workbook.bin"), dict[str, Callable[[], Look]]()
    shared = (
        body
        for part in book.linked("sharedStrings")
        for kind, body in records(part)
        if kind == _SHARED_STRING
    )
    styles, rich = Styles(book), {at: body for at, body in enumerate(shared) if has_runs(body)}
    for kind, body in records(book):
        if kind == _SHEET:
            link, rest = string(body[8:])
            if sheet := book.with_id(link):
                looks[string(rest)[0]] = functools.partial(_look, sheet, styles, rich)
    return looks


def _look(sheet: Part, styles: Styles, rich: dict[int, bytes]) -> Look:
    """`rich` has the shared strings that have runs, by their number."""
    look, row = Look(), 0
    for kind, body in records(sheet):
        if kind in _CELLS:
            place = row, integer(body, 0, 4)
            style = look.styles[place] = styles.of_cells.get(integer(body, 4, 3), Style())
            texts = {_SHARED_CELL: rich.get(integer(body, 8, 4), b""), _RICH_CELL: body[8:]}
            if has_runs(text := texts.get(kind, b"")):
                look.runs[place] = styles.runs(text, style.font)
        elif kind == _ROW:
            row = integer(body, 0, 4)
            if integer(body, 11, 1) & _HIDDEN_ROW or not integer(body, 8, 2):
                look.hidden_rows.add(row)
        elif kind == _COLUMNS and (
            integer(body, 16, 2) & _HIDDEN_COLUMNS or not integer(body, 8, 4)
        ):
            first, last = integer(body, 0, 4), integer(body, 4, 4)
            look.hidden_columns.update(range(first, min(last + 1, COLUMNS)))
        elif kind == _MERGED:
            look.merged.append(_range(body))
        elif kind == _RULES:
            look.repainted += (_range(body, at) for at in range(12, len(body), 16))
        elif kind == _BACKGROUND:
            look.repainted.append(Range(0, 0, ROWS, COLUMNS))
    for part in (*sheet.linked("table"), *sheet.linked("pivotTable")):
        look.repainted += (_range(body) for kind, body in records(part) if kind in (_TABLE, _PIVOT))
    return look


def _range(body: bytes, start: int = 0) -> Range:
    top, bottom, left, right = (integer(body, at, 4) for at in range(start, start + 16, 4))
    return Range(top, left, bottom, right)
