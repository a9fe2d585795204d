"""Chooses the reader for a file. Each library is imported only once a file needs it."""

import functools
import io
import zipfile
from pathlib import PurePath

from mlxq.files import encoding_of
from mlxq_documents.command import run_command
from mlxq_documents.kinds import TEXT_SUFFIXES, kind_of
from mlxq_documents.pages import (
    ENCRYPTED,
    MAX_NESTING,
    Page,
    Pages,
    ReadFile,
    Unreadable,
)

_UNKNOWN = "mlxq does not know its format; see --convert"
_NAMES = {
    **{"pdf": "a PDF", "image": "an image", "html": "a web page", "mail": "mail"},
    **{"zip": "an Office file", "ole": "an Office file", "rtf": "RTF", "text": "text"},
}


def read_file(
    name: str, data: bytes, command: str | None, depth: int = 0, vision: bool = False
) -> Pages:
    """Yield a file's pages, or raise `Unreadable`. `command` gets any that no reader can read."""
    if not data.strip():
        raise Unreadable("it is empty")
    if depth > MAX_NESTING:
        raise Unreadable(f"it is attached more than {MAX_NESTING} levels deep")
    kind, has_begun = kind_of(name, data), False
    try:
        if command and kind == "text" and PurePath(name).suffix.lower() not in TEXT_SUFFIXES:
            raise Unreadable(_UNKNOWN)
        inner = functools.partial(read_file, command=command, depth=depth + 1, vision=vision)
        for page in _pages(kind, data, inner, vision):
            has_begun = True
            yield page
    except Exception as error:  # Each library has errors of its own for a damaged file.
        if command and not has_begun:
            yield from _text_pages(run_command(command, data, name, is_attached=depth > 0))
        elif isinstance(error, Unreadable):
            raise
        else:
            cause = f"{type(error).__name__}: {str(error).partition(' <')[0]:.200}"
            raise Unreadable(f"it is damaged, or is not {_NAMES[kind]} ({cause})") from None


def _pages(kind: str, data: bytes, read: ReadFile, vision: bool) -> Pages:
    match kind:
        case "text":
            return _text_pages(data)
        case "rtf":
            from striprtf.striprtf import rtf_to_text

            return iter([Page(rtf_to_text(data.decode("cp1252", "replace"), errors="replace"))])
        case "pdf":
            from mlxq_documents.pdf import pdf_pages

            return pdf_pages(data, vision)
        case "image" if vision:
            from mlxq_documents.pictures import shown_pages

            return shown_pages(data)
        case "image":
            from mlxq_documents.ocr import image_pages

            return image_pages(data)
        case "html":
            from mlxq_documents.web import html_pages

            return html_pages(data)
        case "mail":
            from mlxq_documents.mail import mail_pages

            return mail_pages(data, read)
        case "zip" | "ole":
            return _office_pages(kind, data, read)
    raise Unreadable(_UNKNOWN)


def _office_pages(kind: str, data: bytes, read: ReadFile) -> Pages:
    """Both kinds are containers, whose members show what they hold."""
    import olefile

    from mlxq_documents import mail, office

    if kind == "ole":
        members = {path[0] for path in olefile.OleFileIO(io.BytesIO(data)).listdir()}
    else:
        archive = zipfile.ZipFile(io.BytesIO(data))
        members = {name.partition("/")[0] for name in archive.namelist()}
        if "mimetype" in members and b".spreadsheet" in archive.read("mimetype"):
            members.add("xl")
    if "EncryptedPackage" in members:
        raise Unreadable(ENCRYPTED)
    if "word" in members:
        return office.word_pages(data)
    if "ppt" in members:
        return office.slide_pages(data)
    if members & {"xl", "Workbook", "Book"}:
        return office.workbook_pages(data)
    if "__properties_version1.0" in members:
        return mail.outlook_pages(data, read)
    raise Unreadable(_UNKNOWN)


def _text_pages(data: bytes) -> Pages:
    text = io.TextIOWrapper(io.BytesIO(data), encoding_of(io.BytesIO(data))).read()
    return map(Page, text.split("\f"))
