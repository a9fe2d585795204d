"""Reads CSV and TSV."""

import csv
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from mlxq.errors import SetupError
from mlxq_bulk.readers.header import TOP_ROWS, Cells, Header, filled, find_header, no_header
from mlxq_bulk.rows import ReadOptions, Row

MAX_CELL = 64 << 20
_DELIMITERS = ",;\t|"
_NONE = "\x1f"
_DOUBTS = {
    "short": "line {} is the first with too few cells. The rest of such a row is read as empty",
    "quotes": "a quoted cell on line {} runs on over what look like rows; see --no-quotes",
}


def delimited(file: TextIO, reading: ReadOptions, notice: Callable[[str], None]) -> Iterator[Row]:
    csv.field_size_limit(max(MAX_CELL, csv.field_size_limit()))
    delimiter, at, names = _layout(file, reading)
    # A file may be written as `id, text`. The spaces would hide the quote that opens a cell.
    is_spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    records = _records(file, reading, delimiter, skipinitialspace=is_spaced)
    above = list(itertools.islice(records, at))
    if any(map(filled, above)):
        notice(f"its header is row {at + 1}, and the rows above are passed over")
    header, skipped = Header(next(records), reading), records.line_num
    records = _records(file, reading, delimiter, False, skipinitialspace=is_spaced, strict=True)
    doubts, named = dict(_DOUBTS), filled(names)
    while True:
        line = skipped + records.line_num + 1
        try:
            cells = next(records)
        except StopIteration:
            return
        except csv.Error as error:
            raise SetupError(
                f"the quotes from line {line} on do not pair up ({error}). Mend them, or give "
                "--no-quotes if a quote is a character like any other"
            ) from None
        if filled(cells):
            problem = None
            if len(cells) < named and "short" in doubts:
                notice(doubts.pop("short").format(line))
            if "quotes" in doubts and _swallows_rows(cells, delimiter, header.width):
                notice(doubts.pop("quotes").format(line))
            if filled(cells[header.width :]):
                problem = (
                    f"it has {len(cells)} cells, and the header has {header.width}; "
                    f"a cell that holds {delimiter!r} needs quotes"
                )
            yield Row.of(f"line {line}", header.name(cells, ""), problem=problem)


def _swallows_rows(cells: list[str], delimiter: str, width: int) -> bool:
    inner = (cell.split("\n")[1:] for cell in cells if "\n" in cell)
    return width > 1 and any(
        all(line.count(delimiter) == width - 1 for line in lines) for lines in inner
    )


def _layout(file: TextIO, reading: ReadOptions) -> tuple[str, int, Cells]:
    """Return the delimiter, the header's index and the header's cells."""
    tops: dict[str, list[Cells]] = {}
    most = max(TOP_ROWS, reading.header_row or 0)
    for delimiter in reading.delimiter or _DELIMITERS:
        records = _records(file, reading, delimiter)
        try:
            tops[delimiter] = list(itertools.islice(records, most))
        except csv.Error as error:
            raise SetupError(f"it is not a table: {error}") from None
    found = [
        (delimiter, at, top[at])
        for delimiter, top in tops.items()
        if (at := find_header(top, reading)) is not None
    ]
    if not found:
        widest = max(tops.values(), key=lambda top: sorted(map(len, top or [[]]))[len(top) // 2])
        raise no_header(widest, reading)
    wide = [layout for layout in found if len(layout[2]) > 1]
    if len(wide) > 1:
        raise SetupError(
            f"its delimiter could be {wide[0][0]!r} or {wide[1][0]!r}; give --delimiter"
        )
    # With one column there is no delimiter, and a comma is part of the text.
    return wide[0] if wide else (reading.delimiter or _NONE, *found[0][1:])


def _records(
    file: TextIO, reading: ReadOptions, delimiter: str, rewinds: bool = True, **more: Any
) -> Any:
    if rewinds:
        file.seek(0)
    quoting: Any = csv.QUOTE_MINIMAL if reading.quotes else csv.QUOTE_NONE
    return csv.reader(file, delimiter=delimiter, quoting=quoting, **more)
