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
from xml.etree.ElementTree import Element, fromstring, iterparse

from openpyxl.formula.tokenizer import TokenizerError
from openpyxl.formula.translate import TranslatorError
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.worksheet._reader import FORMULA_TAG, ROW_TAG, WorkSheetParser
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.xml.constants import ARC_STYLE

from mlxq_documents.workbooks.sheets import LOCAL_FORMATS, Cell, Sheet

_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)
_ZEROS = (
    "its formulas that hold 0 may never have been computed, and are read as 0;"
    " open and save it in a spreadsheet to compute them"
)


def xlsx_sheets(file: BinaryIO, notice: Callable[[str], None]) -> list[Sheet]:
    reader = ExcelReader(file, read_only=True, keep_links=False)
    with warnings.catch_warnings(action="ignore"):
        reader.read_manifest()
        reader.read_strings()
        reader.read_workbook()
        found = list(reader.parser.find_sheets())
    is_stale = awaits_computing(fromstring(reader.archive.read(reader.parser.workbook_part_name)))
    has_styles = ARC_STYLE in reader.valid_files
    formats = number_formats(fromstring(reader.archive.read(ARC_STYLE))) if has_styles else {}
    rows = functools.partial(_rows, reader, formats, is_stale, notice)
    return [
        Sheet(sheet.name, sheet.state == "visible", functools.partial(rows, link.target))
        for sheet, link in found
        if "chartsheet" not in link.Type
    ]


def awaits_computing(workbook: Element) -> bool:
    """XlsxWriter stores 0 for each formula, and asks the spreadsheet to compute them all.

    openpyxl's own `calculation` cannot tell, since it has this flag wherever a file lacks it.
    """
    return any(
        tag.get("fullCalcOnLoad") in ("1", "true") or tag.get("calcOnSave") in ("0", "false")
        for tag in workbook.iterfind("{*}calcPr")
    )


def holds_zero(cell: Element) -> bool:
    return cell.get("t", "n") == "n" and cell.findtext("{*}v") in ("0", "0.0")


def unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def number_formats(styles: Element) -> dict[int, str]:
    """Return the number format of each style."""
    own = styles.iterfind("{*}numFmts/{*}numFmt")
    codes = BUILTIN_FORMATS | LOCAL_FORMATS
    codes |= {int(e.attrib["numFmtId"]): e.get("formatCode", "") for e in own}
    ids = (int(style.get("numFmtId", 0)) for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {style: codes.get(number) or "General" for style, number in enumerate(ids)}


def _rows(
    reader: Any, formats: dict[int, str], is_stale: bool, notice: Callable[[str], None], member: str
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
                    formula = _formula(parser, tag)
                    if is_stale and holds_zero(tag):
                        notice(_ZEROS)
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


def _formula(parser: Any, cell: Element) -> Any:
    try:
        formula = parser.parse_formula(cell)  # Later cells may share it.
    except (TokenizerError, TranslatorError, IndexError):  # openpyxl cannot move `#REF!A1`.
        formula = f"={cell.findtext(FORMULA_TAG)}"
    if isinstance(formula, ArrayFormula):
        return f"{{{formula.text}}}"  # A spreadsheet shows it so.
    return None if formula == "=" else formula


def _value(value: Any, code: str) -> Any:
    if isinstance(value, str):
        return unescaped(value)
    if type(value) is int and re.fullmatch("00+", code):
        return str(value).zfill(len(code))  # A code such as 007 is text in the output too.
    if isinstance(value, datetime.datetime) and "h" not in code.lower():
        return value.date() if value.time() == datetime.time() else value
    return value
