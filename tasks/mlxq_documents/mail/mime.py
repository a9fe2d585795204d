"""Reads mail as it travels and as an eml file has it, with Python's `email`."""

import codecs
import email
import email.policy
import re
from collections.abc import Iterator
from email.message import EmailMessage
from typing import Any

from mlxq_documents.charsets import codec_of, decoded, decoded_html
from mlxq_documents.mail.letter import HEADERS, Letter, html_body
from mlxq_documents.pages import ENCRYPTED, Page, Pages, Reader, Skipped, Unreadable

_BODIES = ("text/plain", "text/html")
_SEALED = ("application/pkcs7-mime", "application/x-pkcs7-mime")
_SIGNATURES = ("pkcs7-signature", "x-pkcs7-signature", "pgp-signature")
_MESSAGE = "application/x-attached-message"


class _Part(EmailMessage):
    def get_content_type(self) -> str:
        """`email` parses any `message/*` part at once, without undoing its base64."""
        kind = super().get_content_type()
        if kind in ("message/rfc822", "message/global"):
            return _MESSAGE
        return "text/plain" if kind.startswith("message/") else kind


def mail_pages(data: bytes, read: Reader) -> Pages:
    message = parsed(unmarked(data).lstrip())
    if not message.keys():
        raise Unreadable("it is not mail, as it has no headers")
    letter = Letter(headers_of(message, read))
    add_content(letter, message, read)
    yield from letter.pages(read)


def unmarked(data: bytes) -> bytes:
    """Return mail as it was before an editor saved it with a byte-order mark."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def parsed(data: bytes) -> Any:
    return email.message_from_bytes(data, _Part, policy=email.policy.default)


def headers_of(message: Any, read: Reader) -> dict[str, str]:
    """Decode the raw headers, since the parser of addresses raises on some that are malformed."""
    headers: dict[str, str] = {}
    for key, value in message.raw_items():
        if (name := key.title()) in HEADERS:
            raw = b" ".join(value.encode(errors="surrogateescape").split())
            text = _words(decoded(raw, read))
            is_list = name in ("To", "Cc") and name in headers
            headers[name] = f"{headers[name]}, {text}" if is_list else text
    return headers


def add_content(letter: Letter, message: Any, read: Reader) -> None:
    """Add a message's bodies and attachments. Raises `Unreadable` if it is encrypted whole."""
    for part in _parts(message):
        kind = part.get_content_type()
        data: bytes = part.get_payload(decode=True) or b""
        charset = part.get_content_charset()
        if kind in _SEALED or kind == "multipart/encrypted":
            if kind in _SEALED and (content := signed_content(data)):
                add_content(letter, parsed(content), read)
            elif part is message:
                raise Unreadable(ENCRYPTED)
            else:
                letter.body.append(Skipped(f"{part.get_filename() or 'a part'}: {ENCRYPTED}"))
        elif kind in _BODIES and not part.is_attachment() and not part.get_filename():
            if kind == "text/html":
                letter.body += html_body(decoded_html(data, read, charset), read)
            else:
                letter.body.append(Page(_plain(part, decoded(data, read, charset))))
        elif part.get_content_maintype() == "multipart":  # It lacks the lines between its parts.
            letter.body.append(Page(decoded(data, read)))
        elif part.get_content_subtype() not in _SIGNATURES:
            if charset and kind in (*_BODIES, "text/csv") and "ascii" not in charset:
                data = codecs.BOM_UTF8 + decoded(data, read, charset).encode()
            unnamed = "message.eml" if kind == _MESSAGE else kind.replace("/", ".")
            name = part.get_filename() or unnamed
            is_misnamed = kind == _MESSAGE and not name.lower().endswith(".eml")
            letter.attachments.append((name + ".eml" * is_misnamed, data))


def signed_content(data: bytes) -> bytes | None:
    """Return what an S/MIME envelope holds, if it is only signed. No signature is checked."""
    from asn1crypto.cms import ContentInfo

    try:
        envelope = ContentInfo.load(data)
        if envelope["content_type"].native != "signed_data":
            return None
        return bytes(envelope["content"]["encap_content_info"]["content"].native)
    except (ValueError, TypeError):
        return None


def _parts(part: Any) -> Iterator[Any]:
    """Yield the parts that a mail program shows. Of alternatives, that is the last it can show."""
    is_open = part.is_multipart() and part.get_content_subtype() != "encrypted"
    inner = list(part.iter_parts()) if is_open else []
    if part.get_content_subtype() == "alternative":
        shown = [each for each in inner if each.is_multipart() or _has_words(each)]
        inner = shown[-1:] + [each for each in inner if each.get_filename() and each not in shown]
        inner = inner or (list(part.iter_parts())[-1:] if is_open else [])
    for each in inner:
        yield from _parts(each)
    if not inner:
        yield part


def _has_words(part: Any) -> bool:
    """Some programs send an HTML alternative that is only empty tags."""
    data: bytes = part.get_payload(decode=True) or b""
    if part.get_content_type() == "text/html":
        data = re.sub(rb"(?i)<(?!img)[^<>]*>|&nbsp;", b"", data)
    return part.get_content_type() in _BODIES and bool(data.strip())


def _plain(part: Any, text: str) -> str:
    """In flowed text, a line that ends in a space goes on. With `delsp` the space was added."""
    if str(part.get_param("format")).lower() != "flowed":
        return text
    joint = "" if str(part.get_param("delsp")).lower() == "yes" else " "
    return re.sub(r"(?m)(?<!^--) \r?\n(?=[^>\r\n])", joint, text)


def _words(header: str) -> str:
    """Decode a header's encoded words. `email` would take gb2312 for less than Outlook means."""
    widened = re.sub(r"=\?([\w-]+)\?", lambda m: f"=?{codec_of(m[1]) or m[1]}?", header)
    return str(email.policy.default.header_factory("Subject", widened))
