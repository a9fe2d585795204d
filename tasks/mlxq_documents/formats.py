"""Chooses the reader for a file's kind. Each library is imported only once a file needs it."""

import io
import zipfile

from mlxq.files import encoding_of
from mlxq_documents.pages import ENCRYPTED, Page, Pages, Reader, Unreadable

UNKNOWN = "mlxq does not know its format; see --convert"
NAMES = {
    **{"pdf": "a PDF", "image": "an image", "html": "a web page", "mail": "mail"},
    **{"zip": "an Office file", "ole": "an Office file", "rtf": "RTF", "text": "text"},
}


def pages_of(kind: str, data: bytes, read: Reader) -> Pages:
    match kind:
        case "text":
            return text_pages(data)
        case "rtf":
            from striprtf.striprtf import rtf_to_text

            return iter([Page(rtf_to_text(data.decode("cp1252", "replace"), errors="replace"))])
        case "pdf":
            from mlxq_documents.pdf import pdf_pages

            return pdf_pages(data, read)
        case "image":
            from mlxq_documents.scans import image_pages

            return image_pages(data, read)
        case "html":
            from mlxq_documents.web import html_pages

            return html_pages(data)
        case "mail":
            from mlxq_documents.mail import mail_pages

            return mail_pages(data, read)
        case "zip" | "ole":
            return _office_pages(kind, data, read)
    raise Unreadable(UNKNOWN)


def _office_pages(kind: str, data: bytes, read: Reader) -> Pages:
    """Both kinds are containers, whose members show what they hold."""
    import olefile

    from mlxq_documents import mail, slides, word
    from mlxq_documents.workbooks.document import workbook_pages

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
        return word.word_pages(data, read)
    if "ppt" in members:
        return slides.slide_pages(data, read)
    if members & {"xl", "Workbook", "Book"}:
        return workbook_pages(data, read)
    if "__properties_version1.0" in members:
        return mail.outlook_pages(data, read)
    raise Unreadable(UNKNOWN)


def text_pages(data: bytes) -> Pages:
    text = io.TextIOWrapper(io.BytesIO(data), encoding_of(io.BytesIO(data))).read()
    return map(Page, text.split("\f"))
