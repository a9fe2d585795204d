"""Tells how the sheets of an xls file look, with xlrd."""

import contextlib
import functools
import io
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import xlrd
from python_calamine import CalamineWorkbook, SheetTypeEnum
from xlrd import biffh

from mlxq_documents.workbooks.looks.look import (
    BLACK,
    WHITE,
    Font,
    Label,
    LeftOut,
    Look,
    Range,
    Run,
    Style,
    runs_of,
)
from mlxq_documents.workbooks.other_workbooks import open_xls

_OBJECTS = {5: LeftOut.CHART, 8: LeftOut.PICTURE} | dict.fromkeys((7, 11, 12, 18), LeftOut.OBJECT)
"""By the type of an object. The last are buttons, tick boxes and lists."""
_MARGINS = {0x14: "Header", 0x15: "Footer"}
_NOTE, _AUTOMATIC, _SOLID = 25, 0x7FFF, 1


class _Sheet(xlrd.sheet.Sheet):  # type: ignore[misc]
    """xlrd parses the objects that lie on a sheet, but keeps only the comments."""

    look: Look
    kind: int | None = None

    def watch(self, record: tuple[int, int, bytes]) -> tuple[int, int, bytes]:
        """Keep what xlrd passes over: the margins' text, and the ranges that have rules."""
        code, _, data = record
        if code in _MARGINS and data and self.biff_version >= 80:
            self.look.labels.append(Label.margin(_MARGINS[code], biffh.unpack_unicode(data, 0)))
        elif code == biffh.XL_CONDFMT:
            found: list[tuple[int, int, int, int]] = []
            biffh.unpack_cell_range_address_list_update_pos(found, data, 12, self.biff_version, 8)
            self.look.repainted += _ranges(found)
        return record

    def handle_obj(self, data: bytes) -> Any:
        found = super().handle_obj(data)
        self.kind = getattr(found, "type", None)
        if self.kind in _OBJECTS:
            self.look.left_out[_OBJECTS[self.kind]] += 1
        return found

    def handle_txo(self, data: bytes) -> Any:
        found = super().handle_txo(data)
        if found and self.kind != _NOTE:
            runs = _runs(self.book, found.text, found.rich_text_runlist, Font())
            self.look.labels.append(Label("Text box", runs))
        return found


def xls_looks(data: bytes) -> dict[str, Callable[[], Look]]:
    book = open_xls(data)
    looks: dict[str, Callable[[], Look]] = {}
    numbers = itertools.count()
    for sheet in CalamineWorkbook.from_filelike(io.BytesIO(data)).sheets_metadata:
        if sheet.typ == SheetTypeEnum.WorkSheet:
            looks[sheet.name] = functools.partial(_look, book, next(numbers))
        elif sheet.typ == SheetTypeEnum.ChartSheet:  # xlrd does not list these.
            looks[sheet.name] = lambda: Look(left_out=Counter([LeftOut.CHART]))
    return looks


def _look(book: Any, index: int) -> Look:
    # These are the steps of `Book.get_sheet`, which cannot be given another class.
    book._position = book._sh_abs_posn[index]  # noqa: SLF001
    book.getbof(biffh.XL_WORKSHEET)
    sheet = _Sheet(book, book._position, "", index)  # noqa: SLF001
    look = sheet.look = Look()
    book.get_record_parts = lambda: sheet.watch(xlrd.Book.get_record_parts(book))
    sheet.read(book)
    rows, columns = sheet.rowinfo_map.items(), sheet.colinfo_map.items()
    look.hidden_rows = {at for at, row in rows if row.hidden or not row.height}
    look.hidden_columns = {at for at, column in columns if column.hidden or not column.width}
    look.merged = _ranges(sheet.merged_cells)
    style_of = functools.cache(functools.partial(_style, book))
    for row in range(sheet.nrows):
        for column, value in enumerate(sheet.row_values(row)):
            if value != "":
                style = look.styles[row, column] = style_of(sheet.cell_xf_index(row, column))
                if starts := sheet.rich_text_runlist_map.get((row, column)):
                    look.runs[row, column] = _runs(book, value, starts, style.font)
    for place, note in sorted(sheet.cell_note_map.items()):
        runs = _runs(book, getattr(note, "text", ""), note.rich_text_runlist or [], Font())
        look.labels.append(Label.comment(place, note.author, runs))
    return look


def _ranges(found: list[tuple[int, int, int, int]]) -> list[Range]:
    return [Range(top, left, below - 1, beside - 1) for top, below, left, beside in found]


def _style(book: Any, index: int) -> Style:
    with contextlib.suppress(LookupError):  # A cell may name a style that is not there.
        style = book.xf_list[index]
        fill = style.background
        colours = {0: WHITE, _SOLID: book.colour_map.get(fill.pattern_colour_index)}
        return Style(_font(book, style.font_index), colours.get(fill.fill_pattern))
    return Style()


def _font(book: Any, index: int) -> Font:
    if index >= len(book.font_list):
        return Font()
    font = book.font_list[index]
    colour = BLACK if font.colour_index == _AUTOMATIC else book.colour_map.get(font.colour_index)
    return Font(colour, bool(font.struck_out), font.escapement == 1)


def _runs(book: Any, text: str, starts: list[tuple[int, int]], first: Font) -> list[Run]:
    return runs_of(text, ((at, _font(book, index)) for at, index in starts), first)
