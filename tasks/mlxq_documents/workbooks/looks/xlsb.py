"""Tells which rows and columns an xlsb file hides. Microsoft's [MS-XLSB] describes its records."""

import functools
import struct
from collections.abc import Callable, Iterator
from zipfile import ZipFile

from mlxq_documents.workbooks.looks.look import COLUMNS, Look, Range
from mlxq_documents.workbooks.looks.package import Part

_ROW, _COLUMNS, _SHEET, _MERGED = 0, 60, 156, 176
_HIDDEN_ROW, _HIDDEN_COLUMNS = 0x10, 0x01


def xlsb_looks(archive: ZipFile) -> dict[str, Callable[[], Look]]:
    book, looks = Part(archive, "xl/workbook.bin"), dict[str, Callable[[], Look]]()
    for kind, body in _records(book):
        if kind == _SHEET:
            link, rest = _string(body[8:])
            if sheet := book.with_id(link):
                looks[_string(rest)[0]] = functools.partial(_look, sheet)
    return looks


def _look(sheet: Part) -> Look:
    look = Look()
    for kind, body in _records(sheet):
        if kind == _ROW and len(body) >= 12 and body[11] & _HIDDEN_ROW:
            look.hidden_rows.add(int.from_bytes(body[:4], "little"))
        elif kind == _COLUMNS and len(body) >= 18:
            first, last, width, _, flags = struct.unpack_from("<4IH", body)
            if flags & _HIDDEN_COLUMNS or not width:
                look.hidden_columns.update(range(first, min(last + 1, COLUMNS)))
        elif kind == _MERGED and len(body) >= 16:
            top, bottom, left, right = struct.unpack_from("<4I", body)
            look.merged.append(Range(top, left, bottom, right))
    return look


def _records(part: Part) -> Iterator[tuple[int, bytes]]:
    data, at = part.archive.read(part.name), 0
    while at < len(data):
        kind, at = _number(data, at)
        size, at = _number(data, at)
        yield kind, data[at : at + size]
        at += size


def _number(data: bytes, start: int) -> tuple[int, int]:
    """Read up to four groups of seven bits. Return the number, and where it ends."""
    number = 0
    for place, byte in enumerate(data[start : start + 4]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, start + place + 1
    return number, len(data)


def _string(data: bytes) -> tuple[str, bytes]:
    end = 4 + 2 * int.from_bytes(data[:4], "little")
    return data[4:end].decode("utf-16-le", "replace"), data[end:]
