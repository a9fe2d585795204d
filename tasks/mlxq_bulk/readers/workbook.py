"""Reads the rows of a workbook, from the sheet that has the prompt's columns."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from mlxq.errors import SetupError
from mlxq.files import opened
from mlxq_bulk.readers.header import TOP_ROWS, Cells, Header, filled, find_header, no_header
from mlxq_bulk.rows import ReadOptions, Row
from mlxq_documents.workbooks.opening import sheets_of
from mlxq_documents.workbooks.sheets import Sheet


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
