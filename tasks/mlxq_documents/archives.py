"""Reads zip, tar and gzip archives. Nothing is unpacked to the disk."""

import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from pathlib import PurePath

from mlxq_documents.charsets import decoded
from mlxq_documents.members import member_pages
from mlxq_documents.pages import (
    ENCRYPTED,
    MAX_BYTES,
    MAX_MEMBERS,
    TOO_MANY,
    Pages,
    Reader,
    Skipped,
    TooBig,
)

_CLUTTER = re.compile(r"(^|/)(__MACOSX/|\._|~\$|(\.DS_Store|Thumbs\.db|desktop\.ini)$)")
"""Systems and Office keep these files for themselves, and do not show them."""
_IS_ENCRYPTED, _HAS_UTF8_NAME = 0x1, 0x800
_TOO_LONG = f"it has more than the limit of {MAX_BYTES:,} bytes"


def zip_pages(data: bytes, read: Reader) -> Pages:
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = archive.infolist()
    read.unpack(len(members), sum(member.file_size for member in members))
    for name, member in zip(_names(members, read), members, strict=True):
        if name.endswith("/") or _CLUTTER.search(name):
            continue
        if member.flag_bits & _IS_ENCRYPTED:
            yield Skipped(f"{name}: {ENCRYPTED}")
        elif member.file_size > MAX_BYTES:
            yield Skipped(f"{name}: {_TOO_LONG}")
        else:
            yield from _zipped_pages(name, archive, member, read)


def tar_pages(data: bytes, read: Reader) -> Pages:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:", encoding="utf-8") as archive:
        for member in archive:
            read.unpack(1, member.size)
        for member in archive:
            name = decoded(member.name.encode(errors="surrogateescape"), read).removeprefix("./")
            if member.isdir() or _CLUTTER.search(name):
                continue
            if member.size > MAX_BYTES:
                yield Skipped(f"{name}: {_TOO_LONG}")
            elif member.isfile() and (file := archive.extractfile(member)):
                yield from member_pages(name, file.read(), read)
            else:
                yield Skipped(f"{name}: it is a link or a device, and not a file")


def gzip_pages(name: str, data: bytes, read: Reader) -> Pages:
    """A gzip file states no size that can be trusted, so it is measured before it is held."""
    with gzip.open(io.BytesIO(data)) as file:
        while block := file.read(1 << 20):
            read.unpack(0, len(block))
            if file.tell() > MAX_BYTES:
                raise TooBig(f"unpacked, {_TOO_LONG}")
    yield from read.file(PurePath(name).stem, gzip.decompress(data))


def require_small_package(data: bytes, read: Reader) -> None:
    """Hold an Office file that is a zip to an archive's limits."""
    if not data.startswith(b"PK"):
        return
    parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
    # Parts do not add up like an archive's files, or a zip could hold only some hundred letters.
    if len(parts) > MAX_MEMBERS:
        raise TooBig(TOO_MANY)
    read.unpack(0, sum(part.file_size for part in parts))


def _zipped_pages(
    name: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo, read: Reader
) -> Pages:
    try:
        with archive.open(member) as file:
            data = file.read(member.file_size)  # With no size, zipfile would inflate all there is.
    except NotImplementedError:
        yield Skipped(f"{name}: mlxq does not know how it was compressed; unpack it first")
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError):
        yield Skipped(f"{name}: it is damaged")
    else:
        yield from member_pages(name, data, read)


def _names(members: list[zipfile.ZipInfo], read: Reader) -> list[str]:
    """zipfile reads a name with no UTF-8 flag as cp437, but it is in its maker's code page."""
    unflagged = [each.filename for each in members if not each.flag_bits & _HAS_UTF8_NAME]
    raw = b"\n".join(name.replace("\n", " ").encode("cp437", "replace") for name in unflagged)
    names = dict(zip(unflagged, decoded(raw, read).split("\n"), strict=False))
    return [names.get(each.filename, each.filename).replace("\\", "/") for each in members]
