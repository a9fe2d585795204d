"""Reads Outlook's msg files, with python-oxmsg's storages and properties."""

import codecs
import io

import compressed_rtf
import olefile
from oxmsg.domain import constants as c
from oxmsg.domain.encodings import encoding_from_codepage
from oxmsg.domain.model import UnrecognizedCodePageError, UnsupportedEncodingError
from oxmsg.properties import Properties
from oxmsg.storage import Storage

from mlxq_documents.charsets import decoded, decoded_html
from mlxq_documents.mail import mime
from mlxq_documents.mail.letter import Letter, html_body
from mlxq_documents.mail.rich_text import rtf_body
from mlxq_documents.pages import ENCRYPTED, Page, Pages, Reader, Skipped, Unreadable

_MESSAGE, _INNER_MESSAGE, _OTHER = 32, 24, 8
"""Each kind of storage has this many bytes before its list of properties."""
_ATTACHED_OBJECT = "__substg1.0_3701000D"
_RECIPIENTS = {1: "To", 2: "Cc", 3: "Bcc"}
_WINDOWS_PAGES = {
    **{page: page for page in (874, 932, 936, 949, 950, *range(1250, 1259))},
    **{50220: 932, 50221: 932, 50222: 932, 51932: 932, 54936: 936, 51949: 949},
    **{20866: 1251, 21866: 1251, 28591: 1252, 28592: 1250, 28597: 1253, 28599: 1254},
}
"""The code page of a Windows that sends mail in each of the internet's code pages."""


class _Item(Properties):
    """A message, a recipient or an attachment.

    The library decodes with narrower code pages than Windows has, and does not pass a message's
    code page on to its parts. So strings are decoded here, from their bytes.
    """

    body_encoding = _str_prop_encoding = "latin-1"

    def __init__(self, storage: Storage, offset: int, read: Reader, page: int | None) -> None:
        super().__init__(storage, offset)
        self.storage, self._read = storage, read
        self._streams = {stream.name: stream.bytes_ for stream in storage.streams}
        self.internet_page = self.int_prop_value(c.PID_INTERNET_CODEPAGE)
        own = self.int_prop_value(c.PID_MESSAGE_CODEPAGE)
        self.page = own or _WINDOWS_PAGES.get(self.internet_page or 0) or page

    def data(self, pid: int, kind: int = c.PTYP_BINARY) -> bytes:
        return self._streams.get(f"__substg1.0_{pid:04X}{kind:04X}", b"")

    def text(self, *pids: int) -> str:
        """Return the first of these properties that is not empty."""
        texts = (
            self.data(pid, c.PTYP_STRING).decode("utf-16-le", "replace")
            or decoded(self.data(pid, c.PTYP_STRING8), self._read, _charset(self.page))
            for pid in pids
        )
        return next(filter(None, (text.rstrip("\0").strip() for text in texts)), "")


def outlook_pages(data: bytes, read: Reader) -> Pages:
    with olefile.OleFileIO(io.BytesIO(data)) as file:
        message = _Item(Storage.from_ole(file), _MESSAGE, read, None)
    yield from _letter(message, read).pages(read)


def _letter(message: _Item, read: Reader) -> Letter:
    letter = Letter(_headers(message, read))
    storages = message.storage.iter_attachment_storages()
    attachments = [_Item(storage, _OTHER, read, message.page) for storage in storages]
    if ".smime" in message.text(c.PID_MESSAGE_CLASS).lower() and len(attachments) == 1:
        # The one attachment of a signed message is all of its content, as MIME or in an envelope.
        data = attachments[0].data(c.PID_ATTACH_DATA_BINARY)
        if not (content := mime.parsed(mime.signed_content(data) or data)).keys():
            raise Unreadable(ENCRYPTED)
        mime.add_content(letter, content, read)
        return letter
    letter.body += _body(message, read)
    for attachment in attachments:
        _attach(letter, attachment, read)
    return letter


def _headers(message: _Item, read: Reader) -> dict[str, str]:
    """Only the headers that the message came with have the time on the sender's clock."""
    sender = _address(
        message.text(c.PID_SENDER_NAME, c.PID_SENT_REPRESENTING_NAME),
        message.text(c.PID_SENDER_SMTP_ADDRESS, c.PID_SENDER_EMAIL_ADDRESS),
    )
    headers = {"From": sender, "Subject": message.text(c.PID_SUBJECT)}
    if sent := message.date_prop_value(c.PID_CLIENT_SUBMIT_TIME):
        headers["Date"] = f"{sent:%d %b %Y %H:%M %z}"
    for storage in message.storage.iter_recipient_storages():
        person = _Item(storage, _OTHER, read, message.page)
        name = _RECIPIENTS.get((person.int_prop_value(c.PID_RECIPIENT_TYPE) or 1) & 3, "To")
        address = person.text(c.PID_SMTP_ADDRESS, c.PID_EMAIL_ADDRESS)
        listed = [headers.get(name), _address(person.text(c.PID_DISPLAY_NAME), address)]
        headers[name] = ", ".join(filter(None, listed))
    # Exchange may put a line of its own before the headers.
    raw = message.text(c.PID_TRANSPORT_MESSAGE_HEADERS)
    raw = raw.removeprefix("Microsoft Mail Internet Headers Version 2.0").lstrip()
    came_with = mime.headers_of(mime.parsed(raw.encode()), read)
    own = {name: value for name, value in headers.items() if value}
    return came_with | own | {name: came_with[name] for name in came_with.keys() & {"From", "Date"}}


def _address(name: str, address: str) -> str:
    """An address within Exchange, such as /O=ACME/CN=ZOE, is not shown."""
    address = "" if address.startswith("/") else address
    return f"{name} <{address}>" if name and address and name != address else name or address


def _body(message: _Item, read: Reader) -> Pages:
    """The plain text comes last, as it has lost the tables, and what was struck out or hidden."""
    data = message.data(c.PID_HTML).rstrip(b"\0")
    html = decoded_html(data, read, _charset(message.internet_page))
    plain = message.text(c.PID_BODY)
    if (html := html or message.text(c.PID_BODY_HTML)).strip():
        yield from html_body(html, read)
    elif compressed := message.data(c.PID_RTF_COMPRESSED):
        try:
            rtf = compressed_rtf.decompress(compressed)
        except Exception:  # The library raises nothing narrower.
            yield Page(plain) if plain else Skipped("the body: it is damaged")
        else:
            yield from (
                [Page(plain)] if plain and b"\\fromtext" in rtf[:200] else rtf_body(rtf, read)
            )
    else:
        yield Page(plain)


def _attach(letter: Letter, attachment: _Item, read: Reader) -> None:
    name = attachment.text(c.PID_ATTACH_LONG_FILENAME, c.PID_ATTACH_FILENAME, c.PID_DISPLAY_NAME)
    name = name or "an attachment"
    inner = next((s for s in attachment.storage.storages if s.name == _ATTACHED_OBJECT), None)
    streams = {stream.name: stream.bytes_ for stream in inner.streams} if inner else {}
    if inner and "__properties_version1.0" in streams:
        try:
            message = _Item(inner, _INNER_MESSAGE, read, attachment.page)
            letter.attachments.append((name, _letter(message, read)))
        except Unreadable as cause:
            letter.body.append(Skipped(f"{name}: {cause}"))
    elif data := attachment.data(c.PID_ATTACH_DATA_BINARY) or streams.get("CONTENTS"):
        letter.attachments.append((name, data))
    else:
        letter.body.append(Skipped(f"{name}: it is a link or an embedded object, and not a file"))


def _charset(page: int | None) -> str | None:
    try:
        return codecs.lookup(f"cp{page}").name
    except LookupError:
        try:
            return encoding_from_codepage(page) if page else None
        except (UnrecognizedCodePageError, UnsupportedEncodingError):
            return None
