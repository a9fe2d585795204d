"""Decodes a document's text by its declared charset, else by `--encoding`, else by its bytes."""

import io

from w3lib.encoding import html_body_declared_encoding, resolve_encoding

from mlxq.files import encoding_of
from mlxq_documents.pages import Reader

_UNLIKE_BROWSERS = {"utf-7": "utf-7", "big5": "cp950", "cp950": "cp950"}
"""Mail may be in UTF-7, and the codec that w3lib takes for Big5 lacks some of Windows' signs."""


def decoded(data: bytes, read: Reader, charset: str | None = None) -> str:
    given = codec_of(charset) or read.options.encoding
    return data.decode(encoding_of(io.BytesIO(data), given), "replace")


def codec_of(charset: str | None) -> str | None:
    """A charset means what it does to a browser, for which Shift_JIS is Windows' wider cp932."""
    if not charset or "ascii" in charset.lower():  # Many programs call any encoding ASCII.
        return None
    return _UNLIKE_BROWSERS.get(charset.lower()) or resolve_encoding(charset)


def decoded_html(data: bytes, read: Reader, charset: str | None = None) -> str:
    """The charset of the message that holds a page comes before the page's own."""
    return decoded(data, read, charset or html_body_declared_encoding(data))
