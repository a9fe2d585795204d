"""Streams the sheets of an xlsx file, with those parts of openpyxl that cells need.

Its `load_workbook` also reads fills, fonts, names and rules, and refuses what many programs write
there. It pads each row to its last styled cell, and gives a formula or its value but never both.
"""

import datetime
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO
from xml.etree.ElementTree import fromstring, iterparse

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.worksheet._reader import FORMULA_TAG, ROW_TAG, WorkSheetParser
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.xml.constants import ARC_STYLE

from mlxq_documents.workbooks.sheets import Cell, Sheet

_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)


def xlsx_sheets(file: BinaryIO, notice: Callable[[str], None]) -> list[Sheet]:
    reader = ExcelReader(file, read_only=True, keep_links=False)
    with warnings.catch_warnings(action="ignore"):
        reader.read_manifest()
        reader.read_strings()
        reader.read_workbook()
        found = list(reader.parser.find_sheets())
    rows = functools.partial(_rows, reader, _number_formats(reader), notice)
    return [
        Sheet(sheet.name, sheet.state == "visible", functools.partial(rows, link.target))
        for sheet, link in found
        if "chartsheet" not in link.Type
    ]


def _number_formats(reader: Any) -> dict[int, str]:
    """Return the number format of each style."""
    if ARC_STYLE not in reader.valid_files:
        return {}
    styles = fromstring(reader.archive.read(ARC_STYLE))
    own = styles.iterfind("{*}numFmts/{*}numFmt")
    codes = BUILTIN_FORMATS | {int(e.attrib["numFmtId"]): e.get("formatCode", "") for e in own}
    ids = (int(style.get("numFmtId", 0)) for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {style: codes.get(number) or "General" for style, number in enumerate(ids)}


def _rows(
    reader: Any, formats: dict[int, str], notice: Callable[[str], None], member: str
) -> Iterator[list[Cell]]:
    dates, spans = (
        {style for style, code in formats.items() if test(code)}
        for test in (is_date_format, is_timedelta_format)
    )
    parser = WorkSheetParser(None, reader.shared_strings, True, reader.wb.epoch, dates, spans)
    last, parent = 0, None
    with reader.archive.open(member) as source:
        for event, element in iterparse(source, ("start", "end")):
            if element.tag.endswith("}sheetData"):
                parent = element
            if event == "start" or element.tag != ROW_TAG or parent is None:
                continue
            number, found = parser.parse_row(element)
            parser.row_dimensions.clear()
            cells: list[Cell] = []
            for cell, tag in zip(found, element, strict=True):
                value, code = cell["value"], formats.get(cell["style_id"], "General")
                formula = None
                if tag.find(FORMULA_TAG) is not None:
                    formula = parser.parse_formula(tag)  # Later cells may share it.
                    if isinstance(formula, ArrayFormula):
                        formula = f"{{{formula.text}}}"  # A spreadsheet shows it so.
                    if value is None and cell["data_type"] == "n":
                        notice("a formula that has never been computed is read as its own text")
                        value = formula.strip("{}") if isinstance(formula, str) else formula
                if value is not None or formula:
                    cells += [Cell()] * (cell["column"] - len(cells))
                    cells[cell["column"] - 1] = Cell.of(_value(value, code), code)
                    if isinstance(formula, str):
                        cells[cell["column"] - 1] = cells[cell["column"] - 1]._replace(
                            formula=formula
                        )
            parent.clear()
            if cells:
                yield from [[]] * (number - last - 1)
                yield cells
                last = number


def _value(value: Any, code: str) -> Any:
    if isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if type(value) is int and re.fullmatch("00+", code):
        return str(value).zfill(len(code))  # A code such as 007 is text in the output too.
    if isinstance(value, datetime.datetime) and "h" not in code.lower():
        return value.date() if value.time() == datetime.time() else value
    return value
