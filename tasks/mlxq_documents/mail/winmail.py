"""Reads winmail.dat, in which Outlook packs a message's body and attachments, with tnefparse."""

from typing import Any

from tnefparse import TNEF

from mlxq_documents.charsets import decoded, decoded_html
from mlxq_documents.mail.letter import Letter, html_body
from mlxq_documents.mail.rich_text import rtf_body
from mlxq_documents.pages import Page, Pages, Reader, Skipped


def winmail_pages(data: bytes, read: Reader) -> Pages:
    packed = TNEF(data, do_checksum=False)
    subjects = (each.data for each in packed.objects if each.name == TNEF.ATTSUBJECT)
    letter = Letter({"Subject": _text(next(subjects, ""), packed, read)})
    letter.body += _body(packed, read)
    for number, each in enumerate(packed.attachments, start=1):
        try:
            name = each.long_filename()
        except UnicodeDecodeError as error:  # The library takes a short name for UTF-8.
            name = error.object
        letter.attachments.append((_text(name, packed, read) or f"attachment {number}", each.data))
    yield from letter.pages(read)


def _body(packed: Any, read: Reader) -> Pages:
    if html := packed.htmlbody:
        yield from html_body(html if isinstance(html, str) else decoded_html(html, read), read)
    elif text := _text(packed.body or "", packed, read):
        yield Page(text)
    else:
        try:
            rtf = packed.rtfbody
        except Exception:  # The library that decompresses it raises nothing narrower.
            yield Skipped("the body: it is damaged")
        else:
            yield from rtf_body(rtf, read) if rtf else ()


def _text(value: str | bytes, packed: Any, read: Reader) -> str:
    text = value if isinstance(value, str) else decoded(value.rstrip(b"\0"), read, packed.codepage)
    return text.strip("\0 \r\n")
