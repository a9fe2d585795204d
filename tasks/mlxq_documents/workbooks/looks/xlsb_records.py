"""Splits a part of an xlsb file into records. Microsoft's [MS-XLSB] describes them."""

from collections.abc import Iterator

from mlxq_documents.workbooks.looks.package import Part


def records(part: Part) -> Iterator[tuple[int, bytes]]:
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


def string(data: bytes) -> tuple[str, bytes]:
    """Return the string at the start, and what follows it."""
    end = 4 + 2 * int.from_bytes(data[:4], "little")
    return data[4:end].decode("utf-16-le", "replace"), data[end:]


def integer(data: bytes, start: int, size: int) -> int:
    return int.from_bytes(data[start : start + size], "little")
