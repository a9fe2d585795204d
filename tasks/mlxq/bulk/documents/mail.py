"""Reads mail: its headers and body as the first page, and then each attachment's pages."""

import email
import email.policy
from collections.abc import Iterable, Iterator
from typing import Any

from w3lib.encoding import html_to_unicode

from mlxq.bulk.documents.kinds import kind_of
from mlxq.bulk.documents.pages import ENCRYPTED, Page, Pages, ReadFile, Skipped, Unreadable
from mlxq.bulk.documents.web import html_pages

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_BODIES = ("text/plain", "text/html")
_SEALED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")


def mail_pages(data: bytes, read: ReadFile) -> Pages:
    message: Any = email.message_from_bytes(
        data.removeprefix(b"\xef\xbb\xbf"), policy=email.policy.default
    )
    if not message.keys():
        raise Unreadable("it is not mail, as it has no headers")
    if message.get_content_type() in _SEALED:
        raise Unreadable(ENCRYPTED)
    bodies, attachments = [], []
    for part in _parts(message):
        if (
            part.get_content_type() in _BODIES
            and not part.is_attachment()
            and not part.get_filename()
        ):
            bodies.append(_body(part))
        elif part.get_content_type() == "message/rfc822":
            attachments.append(("message.eml", part.get_payload(0).as_bytes()))
        elif not part.get_content_subtype().endswith("-signature"):
            name = part.get_filename() or part.get_content_type().replace("/", ".")
            attachments.append((name, part.get_payload(decode=True) or b""))
    yield _first_page({name: message[name] for name in _HEADERS}, bodies)
    yield from _attached(attachments, read)


def outlook_pages(data: bytes, read: ReadFile) -> Pages:
    from oxmsg import Message

    message = Message.load(data)
    headers = {
        "From": message.sender,
        "To": ", ".join(f"{each.name} <{each.email_address}>" for each in message.recipients),
        "Date": message.sent_date and f"{message.sent_date:%d %b %Y %H:%M %z}",
        "Subject": message.subject,
    }
    html = message.html_body
    body = _html_text(html.encode(), "text/html; charset=utf-8") if html else message.body
    yield _first_page(headers, [(body or "").replace("\r\n", "\n")])
    for each in message.attachments:
        name = each.file_name or "an attachment"
        if each.file_bytes:
            yield from _attached([(name, each.file_bytes)], read)
        else:
            yield Skipped(f"{name}: it is a link or an Outlook item, and not a file")


def _parts(part: Any) -> Iterator[Any]:
    """Yield the parts that a mail program shows. Of alternatives, that is the last it can show."""
    inner = list(part.iter_parts()) if part.get_content_maintype() == "multipart" else []
    if part.get_content_subtype() == "alternative":
        inner = [p for p in inner if p.is_multipart() or p.get_content_type() in _BODIES][-1:]
    for each in inner:
        yield from _parts(each)
    if not inner:
        yield part


def _body(part: Any) -> str:
    data: bytes = part.get_payload(decode=True) or b""
    if part.get_content_subtype() == "html":
        return _html_text(data, str(part["Content-Type"]))
    return html_to_unicode(str(part["Content-Type"]), data)[1].replace("\r\n", "\n")


def _html_text(data: bytes, content_type: str) -> str:
    return "".join(page[0] for page in html_pages(data, content_type))


def _first_page(headers: dict[str, Any], bodies: list[str]) -> Page:
    top = "\n".join(f"{name}: {value}" for name, value in headers.items() if value)
    return Page("\n\n".join(filter(None, map(str.strip, [top, *bodies]))))


def _attached(files: Iterable[tuple[str, bytes]], read: ReadFile) -> Pages:
    for name, data in files:
        if kind_of(name, data) == "image":
            from mlxq.bulk.documents.ocr import is_ornament

            if is_ornament(data):
                continue
        title = f"Attachment: {name}\n"
        try:
            for page in read(name, data):
                if isinstance(page, Page) and page.text.strip():
                    page, title = page._replace(text=title + page.text), ""
                yield page
        except Unreadable as cause:
            yield Skipped(f"{name}: {cause}")
