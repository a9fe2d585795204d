"""Decodes a document's text by its declared charset, else by `--encoding`, else by its bytes."""

import io

from w3lib.encoding import html_body_declared_encoding, resolve_encoding

from mlxq.files import encoding_of
from mlxq_documents.pages import Reader


def decoded(data: bytes, read: Reader, charset: str | None = None) -> str:
    """A charset means what it does to a browser, for which Shift_JIS is Windows' wider cp932."""
    # Many programs call any encoding ASCII, so that name declares nothing.
    is_declared = charset and "ascii" not in charset.lower()
    declared = resolve_encoding(charset) if charset and is_declared else None
    return data.decode(encoding_of(io.BytesIO(data), declared or read.options.encoding), "replace")


def decoded_html(data: bytes, read: Reader, charset: str | None = None) -> str:
    """The charset of the message that holds a page comes before the page's own."""
    return decoded(data, read, charset or html_body_declared_encoding(data))
