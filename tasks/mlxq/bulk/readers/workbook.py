"""Reads xlsx workbooks."""

import contextlib
import datetime
import functools
import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import openpyxl

from mlxq.bulk.readers.header import TOP_ROWS, Cells, Header, filled, find_header, no_header
from mlxq.bulk.rows import ReadOptions, Row
from mlxq.errors import SetupError
from mlxq.files import opened

_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")


def workbook(path: Path, reading: ReadOptions, notice: Callable[[str], None]) -> Iterator[Row]:
    with contextlib.ExitStack() as files:

        def load(data_only: bool) -> Any:
            file = files.enter_context(opened(path))
            # openpyxl warns about styles that it drops.
            with warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state too few rows.
            return book

        book = load(data_only=False)
        title, at = _layout(book, reading)
        if len(book.worksheets) > 1 and not reading.sheet:
            notice(f"the sheet {title!r} is read, since it has the prompt's columns")
        # openpyxl gives a formula or its last value, never both.
        computed = functools.cache(lambda: enumerate(load(data_only=True)[title].iter_rows()))
        header = None
        for index, cells in enumerate(book[title].iter_rows()):
            values = [_value(cell) for cell in cells]
            if any(cell.data_type == "f" for cell in cells):
                twins = next(row for i, row in computed() if i == index)
                if any(
                    c.data_type == "f" and _is_blank(t) for c, t in zip(cells, twins, strict=True)
                ):
                    notice("a formula that has never been computed is read as its own text")
                pairs = zip(values, twins, strict=True)
                values = [own if _is_blank(twin) else _value(twin) for own, twin in pairs]
            if index < at and filled(values):
                notice(f"its header is row {at + 1}, and the rows above are passed over")
            elif index == at:
                header = Header(values, reading)
            elif header and filled(values):
                named = header.name(values, None)
                formats = {
                    name: cell.number_format
                    for name, cell in zip(header.names, cells, strict=False)
                    if cell.value is not None and cell.number_format != "General"
                }
                yield Row.of(f"row {index + 1}", named, formats=formats)


def _layout(book: Any, reading: ReadOptions) -> tuple[str, int]:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if reading.sheet:
        sheets = [s for s in book.worksheets if s.title.casefold() == reading.sheet.casefold()]
    if not sheets:
        raise SetupError(f"give --sheet with one of its sheets: {', '.join(book.sheetnames)}")
    most = max(TOP_ROWS, reading.header_row or 0)
    tops: dict[str, list[Cells]] = {
        sheet.title: list(itertools.islice(sheet.iter_rows(values_only=True), most))
        for sheet in sheets
    }
    found = [(t, at) for t, top in tops.items() if (at := find_header(top, reading)) is not None]
    if len(found) > 1:
        titles = ", ".join(repr(title) for title, _ in found)
        raise SetupError(f"the sheets {titles} all have the prompt's columns; choose with --sheet")
    if not found:
        raise no_header(max(tops.values(), key=len), reading)
    return found[0]


def _is_blank(computed: Any) -> bool:
    """Return whether a formula has never been computed.

    An empty text counts as a computed value.
    """
    return computed.value is None and computed.data_type == "n"


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if cell.data_type == "f":
        return getattr(value, "text", None)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        # This keeps a code such as 007 as the sheet shows it.
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime.datetime) and "h" not in cell.number_format.lower():
        return value.date() if value.time() == datetime.time() else value
    return value
