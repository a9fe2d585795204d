"""Reads xls, ods, xlsb and strict xlsx with calamine, which holds a sheet in memory.

calamine gives no number formats. Those of xls come from xlrd, and ods stores the text it shows.
"""

import contextlib
import functools
import io
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import fromstring

import xlrd
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mlxq_documents.workbooks.sheets import Cell, Sheet

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value"


def calamine_sheets(data: bytes) -> list[Sheet]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))

    @functools.cache
    def rows(index: int) -> list[list[Cell]]:
        values = book.get_sheet_by_index(index).to_python(skip_empty_area=False)
        table = [list(map(_cell, _trimmed(row))) for row in values]
        (_show_ods if zipfile.is_zipfile(io.BytesIO(data)) else _show_xls)(data, index, table)
        return table

    return [
        Sheet(each.name, each.visible == SheetVisibleEnum.Visible, lambda at=at: iter(rows(at)))  # type: ignore[misc]
        for at, each in enumerate(book.sheets_metadata)
        if each.typ == SheetTypeEnum.WorkSheet
    ]


def _trimmed(row: list[Any]) -> list[Any]:
    while row and row[-1] == "":
        row.pop()
    return row


def _cell(value: Any) -> Cell:
    is_whole = type(value) is float and value.is_integer() and abs(value) < 1e15
    return Cell(int(value) if is_whole else None if value == "" else value)


def _show_xls(data: bytes, index: int, table: list[list[Cell]]) -> None:
    book = xlrd.open_workbook(
        file_contents=data,
        formatting_info=True,
        on_demand=True,
        logfile=io.StringIO(),
        ignore_workbook_corruption=True,
    )
    sheet = book.sheet_by_index(index)
    for row, cells in enumerate(table):
        for column, cell in enumerate(cells):
            with contextlib.suppress(LookupError):  # A cell may name a style that is not there.
                style = book.xf_list[sheet.cell_xf_index(row, column)]
                code = book.format_map[style.format_key].format_str
                cells[column] = Cell.of(cell.value, code or "General")


def _show_ods(data: bytes, index: int, table: list[list[Cell]]) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "content.xml" not in archive.namelist():
            return
        sheet = fromstring(archive.read("content.xml")).findall(f"*/*/{_TABLE}table")[index]
    for cells, row in zip(table, _repeated(sheet.iter(f"{_TABLE}table-row"), "rows"), strict=False):
        for column, tag in zip(range(len(cells)), _repeated(row, "columns"), strict=False):
            if _VALUE in tag.attrib:
                shown = "".join(text for line in tag.iterfind("{*}p") for text in line.itertext())
                cells[column] = cells[column]._replace(shown=shown.strip("#") or None)


def _repeated(tags: Any, what: str) -> Iterator[Any]:
    for tag in tags:
        for _ in range(int(tag.get(f"{_TABLE}number-{what}-repeated", 1))):
            yield tag
