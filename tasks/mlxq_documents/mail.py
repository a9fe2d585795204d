"""Reads mail: its headers and body as the first page, and then each attachment's pages."""

import email
import email.policy
from collections.abc import Iterable, Iterator
from typing import Any

from w3lib.encoding import html_to_unicode

from mlxq_documents.kinds import kind_of
from mlxq_documents.pages import ENCRYPTED, Page, Pages, Reader, Skipped, Unreadable
from mlxq_documents.web import html_pages

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_BODIES = ("text/plain", "text/html")
_SEALED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")


def mail_pages(data: bytes, read: Reader) -> Pages:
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
            attachments.append((name, _content(part)))
    yield _first_page(_headers(message), bodies)
    yield from _attached(attachments, read)


def outlook_pages(data: bytes, read: Reader) -> Pages:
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
    yield _first_page(headers, [body or ""])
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
        shown = (
            p
            for p in inner
            if p.is_multipart() or (p.get_content_type() in _BODIES and _body(p).strip())
        )
        inner = list(shown)[-1:] or inner[-1:]
    for each in inner:
        yield from _parts(each)
    if not inner:
        yield part


def _headers(message: Any) -> dict[str, str]:
    """Decode the raw headers, since the parser of addresses raises on some that are malformed."""
    raw = {name.title(): " ".join(value.split()) for name, value in message.raw_items()}
    headers = {}
    for name in filter(raw.__contains__, _HEADERS):
        text = html_to_unicode(None, raw[name].encode(errors="surrogateescape"))[1]
        headers[name] = str(email.policy.default.header_factory("Subject", text))
    return headers


def _content(part: Any) -> bytes:
    """Return a part's bytes, in UTF-8 if they are plain text."""
    data: bytes = part.get_payload(decode=True) or b""
    is_text = part.get_content_type() in ("text/plain", "text/csv") and part.get_content_charset()
    return html_to_unicode(_declared(part), data)[1].encode() if is_text else data


def _body(part: Any) -> str:
    data: bytes = part.get_payload(decode=True) or b""
    if part.get_content_subtype() == "html":
        return _html_text(data, _declared(part))
    return html_to_unicode(_declared(part), data)[1]


def _declared(part: Any) -> str | None:
    """Many programs call any encoding ASCII."""
    return None if part.get_content_charset() == "us-ascii" else str(part["Content-Type"])


def _html_text(data: bytes, content_type: str | None) -> str:
    return "".join(page[0] for page in html_pages(data, content_type))


def _first_page(headers: dict[str, Any], bodies: list[str]) -> Page:
    top = "\n".join(f"{name}: {value}" for name, value in headers.items() if value)
    return Page("\n\n".join(filter(None, map(str.strip, [top, *bodies]))))


def _attached(files: Iterable[tuple[str, bytes]], read: Reader) -> Pages:
    for name, data in files:
        title = f"Attachment: {name}\n"
        try:
            for page in (read.picture if kind_of(name, data) == "image" else read.file)(name, data):
                if isinstance(page, Page) and page.text.strip():
                    page, title = page.under(title), ""
                yield page
        except Unreadable as cause:
            yield Skipped(f"{name}: {cause}")
