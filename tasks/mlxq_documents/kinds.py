"""Tells a file's kind from its first bytes and, where those do not say, from its name."""

import io
import re
from pathlib import PurePath
from typing import Literal

from mlxq.files import encoding_of

START = 1 << 16
"""This many of a file's bytes are looked at."""

Kind = Literal["text", "pdf", "image", "zip", "ole", "html", "mail", "rtf", "unknown"]

TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".csv", ".tsv", ".json", ".jsonl", ".log")
"""Any other text file may be in a format that `--convert` knows better."""
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_BY_MAGIC: dict[Kind, re.Pattern[bytes]] = {
    "pdf": re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-"),
    "zip": re.compile(rb"PK\x03\x04"),
    "ole": re.compile(rb"\xd0\xcf\x11\xe0"),
    "rtf": re.compile(rb"\{\\rtf"),
    "image": re.compile(
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]|BM.{4}\0{4}|RIFF.{4}WEBP|"
        rb".{4}ftyp(hei|hev|m[is]f1|avif)",
        re.DOTALL,
    ),
    "unknown": re.compile(rb"%!PS|\x1f\x8b"),
}
_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "pdf": (".pdf",),
    "zip": (".docx", ".pptx", ".xlsx", ".xlsm", ".xlsb", ".ods"),
    "ole": (".msg",),
    "image": (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".bmp", ".webp", ".heic", ".avif"),
    "html": (".html", ".htm", ".xhtml"),
    "mail": (".eml", ".mht", ".mhtml"),
    "unknown": (".mbox",),
}
_HTML = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html)\b", re.IGNORECASE)
_MAIL = re.compile(r"([\w-]+:.*\n([ \t].*\n)*)*?(mime-version|message-id):", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f\x7f]")


def kind_of(name: str, start: bytes, encoding: str | None = None) -> Kind:
    start, suffix = start[:START], PurePath(name).suffix.lower()
    if by_magic := next((kind for kind, magic in _BY_MAGIC.items() if magic.match(start)), None):
        return by_magic
    if by_suffix := next((kind for kind, each in _SUFFIXES.items() if suffix in each), None):
        return by_suffix
    text = start.decode(encoding or encoding_of(io.BytesIO(start)), errors="replace")
    if "\0" in text or len(_CONTROL.findall(text)) > max(2, len(text) // 100):
        return "unknown"
    if suffix not in TEXT_SUFFIXES and _HTML.match(text):
        return "html"
    return "mail" if suffix not in TEXT_SUFFIXES and _MAIL.match(text) else "text"
