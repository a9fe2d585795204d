"""Reads the rows of a workbook, from the sheet that has the prompt's columns."""

import itertools
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from python_calamine import CalamineError, PasswordError

from mlxq.bulk.readers.header import TOP_ROWS, Cells, Header, filled, find_header, no_header
from mlxq.bulk.readers.other_workbooks import calamine_sheets
from mlxq.bulk.readers.sheets import Sheet
from mlxq.bulk.readers.xlsx import xlsx_sheets
from mlxq.bulk.rows import ReadOptions, Row
from mlxq.errors import SetupError
from mlxq.files import opened

_USUAL_XLSX = b"schemas.openxmlformats.org/spreadsheetml"


def workbook(path: Path, reading: ReadOptions, notice: Callable[[str], None]) -> Iterator[Row]:
    with opened(path) as file:
        sheets = sheets_of(file, notice)
        sheet, at = _layout(sheets, reading)
        if len(sheets) > 1 and not reading.sheet:
            notice(f"the sheet {sheet.title!r} is read, since it has the prompt's columns")
        header = None
        for index, cells in enumerate(sheet.rows()):
            values = [cell.value for cell in cells]
            if index < at and filled(values):
                notice(f"its header is row {at + 1}, and the rows above are passed over")
            elif index == at:
                header = Header(values, reading)
            elif header and filled(values):
                named = header.name(values, None)
                pairs = list(zip(header.names, cells, strict=False))
                formats = {name: cell.format for name, cell in pairs if cell.format}
                shown = {name: cell.shown for name, cell in pairs if cell.shown}
                yield Row.of(f"row {index + 1}", named, formats=formats, shown=shown)


def sheets_of(file: BinaryIO, notice: Callable[[str], None]) -> list[Sheet]:
    if zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        main = (name for name in archive.namelist() if name.endswith("workbook.xml"))
        if any(_USUAL_XLSX in archive.read(name) for name in main):
            return xlsx_sheets(file, notice)
    file.seek(0)
    try:
        return calamine_sheets(file.read())
    except PasswordError:
        raise SetupError("it is encrypted or needs a password; save an unlocked copy") from None
    except CalamineError as error:
        raise SetupError(
            f"it cannot be read as a workbook ({error}); save it as xlsx or CSV"
        ) from None


def _layout(every: list[Sheet], reading: ReadOptions) -> tuple[Sheet, int]:
    sheets = [sheet for sheet in every if sheet.is_visible]
    if reading.sheet:
        sheets = [s for s in every if s.title.casefold() == reading.sheet.casefold()]
    if not sheets:
        titles = ", ".join(sheet.title for sheet in every)
        raise SetupError(f"give --sheet with one of its sheets: {titles}")
    most = max(TOP_ROWS, reading.header_row or 0)
    tops: dict[Sheet, list[Cells]] = {
        sheet: [[cell.value for cell in row] for row in itertools.islice(sheet.rows(), most)]
        for sheet in sheets
    }
    found = [(s, at) for s, top in tops.items() if (at := find_header(top, reading)) is not None]
    if len(found) > 1:
        titles = ", ".join(repr(sheet.title) for sheet, _ in found)
        raise SetupError(f"the sheets {titles} all have the prompt's columns; choose with --sheet")
    if not found:
        raise no_header(max(tops.values(), key=len), reading)
    return found[0]
