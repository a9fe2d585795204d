"""Tells a file's kind from its first bytes, from what it holds, and last from its name."""

import contextlib
import io
import re
import zipfile
from pathlib import PurePath
from typing import BinaryIO, Literal

from mlxq.files import encoding_of

START = 1 << 16
"""This many of a file's bytes are looked at."""

Kind = Literal[
    "text", "html", "rtf", "pdf", "image",
    "word", "slides", "opendocument", "xlsx", "workbook",
    "mail", "mbox", "outlook", "winmail",
    "zip", "gzip", "tar",
    "ole", "encrypted", "doc", "ppt", "7z", "rar", "parquet", "database", "unknown",
]  # fmt: skip
"""A `workbook` is any but the usual `xlsx`, and `ole` is an old Office file of no known kind."""

TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".csv", ".tsv", ".json", ".jsonl", ".log")
"""Any other text file may be in a format that `--convert` knows better."""
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_BY_MAGIC: dict[Kind, bytes] = {
    "pdf": rb"(\xef\xbb\xbf)?\s*%PDF-",
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "ole": rb"\xd0\xcf\x11\xe0",
    "rtf": rb"\{\\rtf",
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]|BM.{4}\0{4}|RIFF.{4}WEBP|"
    rb".{4}ftyp(hei|hev|m[is]f1|avif)",
    "winmail": rb"\x78\x9f\x3e\x22",
    "gzip": rb"\x1f\x8b",
    "tar": rb".{257}ustar(\x0000|  \0)",
    "7z": rb"7z\xbc\xaf\x27\x1c",
    "rar": rb"Rar!\x1a\x07",
    "parquet": rb"PAR1[^ -~\t\r\n]",
    "database": rb"SQLite format 3\0|.{8}DUCK.{0,3}\0",
    "unknown": rb"%!PS",
}
_BY_MEMBER: dict[str, Kind] = {
    "EncryptedPackage": "encrypted",
    "Workbook": "workbook",
    "Book": "workbook",
    "WordDocument": "doc",
    "PowerPoint Document": "ppt",
    "__properties_version1.0": "outlook",
}
_OFFICE_PARTS = {"[Content_Types].xml", "word/document.xml", "xl/workbook.xml"}
_BY_FOLDER: dict[str, Kind] = {"word": "word", "ppt": "slides", "xl": "workbook"}
_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "pdf": (".pdf",),
    "word": (".docx",),
    "slides": (".pptx", ".ppsx"),
    "opendocument": (".odt", ".odp"),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".ods"),
    "zip": (".zip",),
    "outlook": (".msg",),
    "image": (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".bmp", ".webp", ".heic", ".avif"),
    "html": (".html", ".htm", ".xhtml"),
    "mail": (".eml", ".mht", ".mhtml"),
    "mbox": (".mbox", ".mbx"),
}
_BY_TEXT: dict[Kind, str] = {
    "html": r"(?i)\s*(<\?xml[^>]*>\s*)?<(!doctype html|html)\b",
    "mbox": r"From \S+ .*\d:\d\d.*\n[\w-]+:",
    "mail": r"(?i)([\w-]+:.*\n([ \t].*\n)*)*?(mime-version|message-id):",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f\x7f]")
_USUAL_XLSX = b"schemas.openxmlformats.org/spreadsheetml"


def kind_of(name: str, file: bytes | BinaryIO, encoding: str | None = None) -> Kind:
    """A container that is too damaged to show its members is what its name says."""
    file = io.BytesIO(file) if isinstance(file, bytes) else file
    file.seek(0)
    kind = _by_start(name, file.read(START), encoding)
    if kind not in ("zip", "ole"):
        return kind
    with contextlib.suppress(Exception):  # Each library has errors of its own for a damaged file.
        return _of_zip(file) if kind == "zip" else _of_ole(file)
    return _by_suffix(name) or kind


def is_text(name: str, start: bytes, encoding: str | None = None) -> bool:
    """Return whether a file is plain text, for which its first `START` bytes are enough."""
    return _by_start(name, start[:START], encoding) == "text"


def _by_start(name: str, start: bytes, encoding: str | None) -> Kind:
    by_magic = (kind for kind, magic in _BY_MAGIC.items() if re.match(magic, start, re.DOTALL))
    if kind := next(by_magic, None) or _by_suffix(name):
        return kind
    text = start.decode(encoding_of(io.BytesIO(start), encoding), errors="replace")
    if len(_CONTROL.findall(text)) > max(2, len(text) // 100):
        return "unknown"
    if PurePath(name).suffix.lower() in TEXT_SUFFIXES:
        return "text"  # Some exports leave a stray NUL.
    if "\0" in text:
        return "unknown"
    return next((kind for kind, opening in _BY_TEXT.items() if re.match(opening, text)), "text")


def _by_suffix(name: str) -> Kind | None:
    suffix = PurePath(name).suffix.lower()
    return next((kind for kind, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def _of_zip(file: BinaryIO) -> Kind:
    archive = zipfile.ZipFile(file)
    names = archive.namelist()

    def start_of(name: str) -> bytes:
        with archive.open(name) as member:
            return member.read(START)

    if "mimetype" in names and b".opendocument." in (mimetype := start_of("mimetype")):
        return "workbook" if b".spreadsheet" in mimetype else "opendocument"
    if _OFFICE_PARTS.isdisjoint(names):  # An archive may have a folder named "word" too.
        return "zip"
    folders = {name.partition("/")[0] for name in names}
    kind: Kind | None = next((k for folder, k in _BY_FOLDER.items() if folder in folders), None)
    books = (name for name in names if name.endswith("workbook.xml"))
    if kind in ("workbook", None) and _USUAL_XLSX in next(map(start_of, books), b""):
        return "xlsx"
    return kind or "unknown"


def _of_ole(file: BinaryIO) -> Kind:
    import olefile

    members = {path[0] for path in olefile.OleFileIO(file).listdir()}
    return next((kind for member, kind in _BY_MEMBER.items() if member in members), "ole")
