"""Chooses the reader for a file's kind. Each library is imported only once a file needs it."""

import re

from mlxq_documents import archives
from mlxq_documents.charsets import decoded
from mlxq_documents.kinds import Kind
from mlxq_documents.pages import ENCRYPTED, Page, Pages, Reader, Unreadable

UNKNOWN = "mlxq does not know its format; see --convert"
NAMES = {
    **{"pdf": "a PDF", "image": "an image", "html": "a web page", "rtf": "RTF", "text": "text"},
    **dict.fromkeys(("word", "slides", "xlsx", "workbook"), "an Office file"),
    **dict.fromkeys(("mail", "mbox", "outlook", "winmail"), "mail"),
    **dict.fromkeys(("zip", "gzip", "tar"), "an archive"),
    "opendocument": "an OpenDocument file",
}
_REFUSED = {
    "encrypted": ENCRYPTED,
    "ole": f"it is damaged, or {UNKNOWN}",
    "doc": "it is in Word's old format; save it as docx, or see --convert",
    "ppt": "it is in PowerPoint's old format; save it as pptx, or see --convert",
    "7z": "it is a 7z archive, which mlxq does not open; unpack it first",
    "rar": "it is a RAR archive, which mlxq does not open; unpack it first",
}


def pages_of(kind: Kind, name: str, data: bytes, read: Reader) -> Pages:
    if kind in ("word", "slides", "opendocument", "xlsx", "workbook"):
        archives.require_small_package(data, read)
    match kind:
        case "text":
            return text_pages(data, read)
        case "rtf":
            from mlxq_documents.office.rtf import rtf_pages

            return rtf_pages(data, read)
        case "pdf":
            from mlxq_documents.pdf.document import pdf_pages

            return pdf_pages(data, read)
        case "image":
            from mlxq_documents.scans import image_pages

            return image_pages(data, read)
        case "html":
            from mlxq_documents.web import html_pages

            return html_pages(data, read)
        case "word":
            from mlxq_documents.office.word import word_pages

            return word_pages(data, read)
        case "slides":
            from mlxq_documents.office.slides import slide_pages

            return slide_pages(data, read)
        case "opendocument":
            from mlxq_documents.office.opendocument import opendocument_pages

            return opendocument_pages(data, read)
        case "xlsx" | "workbook":
            from mlxq_documents.workbooks.document import workbook_pages

            return workbook_pages(data, read)
        case "mail":
            from mlxq_documents.mail.mime import mail_pages

            return mail_pages(data, read)
        case "mbox":
            from mlxq_documents.mail.mbox import mbox_pages

            return mbox_pages(data, read)
        case "outlook":
            from mlxq_documents.mail.outlook import outlook_pages

            return outlook_pages(data, read)
        case "winmail":
            from mlxq_documents.mail.winmail import winmail_pages

            return winmail_pages(data, read)
        case "zip":
            return archives.zip_pages(data, read)
        case "gzip":
            return archives.gzip_pages(name, data, read)
        case "tar":
            return archives.tar_pages(data, read)
    raise Unreadable(_REFUSED.get(kind, UNKNOWN))


def text_pages(data: bytes, read: Reader) -> Pages:
    return map(Page, re.sub(r"\r\n?", "\n", decoded(data, read).replace("\0", "")).split("\f"))
