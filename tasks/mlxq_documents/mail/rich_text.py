"""Reads a body that Outlook keeps as RTF, which may be only a wrapping around HTML."""

import re

from mlxq_documents.mail.letter import html_body
from mlxq_documents.members import named
from mlxq_documents.pages import Page, Pages, Reader

_ONLY_FOR_RTF = re.compile(rb"\\htmlrtf1?(?![0-9]) ?(.*?)(?:\\htmlrtf0 ?|\Z)", re.DOTALL)
_GROUPS_AND_FONTS = re.compile(rb"\\[\\{}]|([{}]|\\f\d+)")
_TAG = re.compile(rb"\\\*\\htmltag\d* ?")


def rtf_body(rtf: bytes, read: Reader) -> Pages:
    rtf = rtf.rstrip(b"\0")
    if b"\\ansicpg65001" in rtf[:200]:  # It is all UTF-8, but striprtf would go by each font.
        rtf = re.sub(rb"\\fcharset\d+ ?", b" ", rtf)
    if b"\\fromhtml1" not in rtf[:200]:
        return named("the body", read.file("body.rtf", rtf))
    # With its tags shown and its stand-ins for them removed, the RTF's text is the HTML.
    unwrapped = _TAG.sub(b"", _ONLY_FOR_RTF.sub(_structure, rtf))
    pages = named("the body", read.file("body.rtf", unwrapped))
    return (
        each
        for page in pages
        for each in (html_body(page.text, read) if isinstance(page, Page) else [page])
    )


def _structure(stand_in: re.Match[bytes]) -> bytes:
    """Braces must stay balanced, and a font says which code page the text after it is in."""
    kept = _GROUPS_AND_FONTS.findall(stand_in[1])
    return b"{}" + b"".join(each + b" " * each.startswith(b"\\") for each in kept)
