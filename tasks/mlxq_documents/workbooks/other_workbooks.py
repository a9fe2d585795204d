"""Reads xls, ods, xlsb and strict xlsx with calamine, which holds a sheet in memory.

calamine gives no number formats. Those of xls come from xlrd, and ods stores the text it shows.
"""

import contextlib
import datetime
import functools
import io
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import xlrd
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mlxq_documents.workbooks.sheets import LOCAL_FORMATS, Cell, Sheet

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value"


def calamine_sheets(data: bytes) -> list[Sheet]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    is_zip = data.startswith(b"PK")
    every = book.sheets_metadata
    with_cells = [at for at, each in enumerate(every) if each.typ == SheetTypeEnum.WorkSheet]
    shows = functools.cache(lambda: _ods_tables(data) if is_zip else open_xls(data))

    @functools.cache
    def rows(index: int) -> list[list[Cell]]:
        values = book.get_sheet_by_index(index).to_python(skip_empty_area=False)
        table = [list(map(_cell, _trimmed(row))) for row in values]
        if is_zip:
            _show_ods(shows(), index, table)
        else:  # xlrd numbers the sheets without those that are charts.
            _show_xls(shows(), with_cells.index(index), table)
        return table

    return [
        Sheet(each.name, each.visible == SheetVisibleEnum.Visible, lambda at=at: iter(rows(at)))  # type: ignore[misc]
        for at, each in enumerate(every)
        if each.typ == SheetTypeEnum.WorkSheet
    ]


def _trimmed(row: list[Any]) -> list[Any]:
    while row and row[-1] == "":
        row.pop()
    return row


def _cell(value: Any) -> Cell:
    is_whole = type(value) is float and value.is_integer() and abs(value) < 1e15
    return Cell(int(value) if is_whole else None if value == "" else value)


def open_xls(data: bytes) -> Any:
    return xlrd.open_workbook(
        file_contents=data,
        formatting_info=True,
        on_demand=True,
        logfile=io.StringIO(),
        ignore_workbook_corruption=True,
    )


def _show_xls(book: Any, index: int, table: list[list[Cell]]) -> None:
    sheet, epoch = book.sheet_by_index(index), MAC_EPOCH if book.datemode else WINDOWS_EPOCH
    for row, cells in enumerate(table):
        for column, cell in enumerate(cells):
            with contextlib.suppress(LookupError):  # A cell may name a style that is not there.
                style = book.xf_list[sheet.cell_xf_index(row, column)]
                code = book.format_map[style.format_key].format_str
                value = cell.value
                if not code and (code := LOCAL_FORMATS.get(style.format_key)):
                    value = _local_value(value, code, epoch)
                cells[column] = Cell.of(value, code or "General")
    book.unload_sheet(index)


def _local_value(value: Any, code: str, epoch: datetime.datetime) -> Any:
    """calamine takes a date in a locale's built-in format for a number."""
    if type(value) in (int, float) and is_date_format(code):
        with contextlib.suppress(OverflowError, ValueError):
            moment = from_excel(value, epoch, timedelta=is_timedelta_format(code))
            is_day = isinstance(moment, datetime.datetime) and not value % 1
            return moment.date() if is_day else moment
    return value


def _ods_tables(data: bytes) -> list[Element]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "content.xml" not in archive.namelist():
            return []
        return fromstring(archive.read("content.xml")).findall(f"*/*/{_TABLE}table")


def _show_ods(sheets: list[Element], index: int, table: list[list[Cell]]) -> None:
    rows = sheets[index].iter(f"{_TABLE}table-row") if sheets else ()
    for cells, row in zip(table, repeated(rows, "rows"), strict=False):
        for column, tag in zip(range(len(cells)), repeated(row, "columns"), strict=False):
            if _VALUE in tag.attrib:
                shown = "".join(text for line in tag.iterfind("{*}p") for text in line.itertext())
                cells[column] = cells[column]._replace(shown=shown.strip("#") or None)


def repeated(tags: Any, what: str) -> Iterator[Any]:
    for tag in tags:
        for _ in range(int(tag.get(f"{_TABLE}number-{what}-repeated", 1))):
            yield tag
