"""Reads PDFs with PDFium. A page that has no usable text layer goes through OCR."""

import collections
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

import pypdfium2
from pypdfium2 import raw

from mlxq.images import SHOWN_PIXELS
from mlxq_documents.layout import Box, in_reading_order
from mlxq_documents.pages import ENCRYPTED, Page, Pages, Reader, Unreadable, require_few_pages

SHOWN_DPI = 150

_SCANNED = ((0.2, 200), (0.7, 1000))
"""If pictures cover such a share of a page, fewer characters than this may be only a stamp."""

_TICKED_FIELDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_GARBLED = re.compile(r"[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_HYPHEN = "\x02"
"""PDFium gives this for a hyphen at the end of a line, and no line break after it."""


def pdf_pages(data: bytes, read: Reader) -> Pages:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable(ENCRYPTED) from None
        raise
    with document:
        require_few_pages(len(document))
        document.init_forms()
        for index in range(len(document)):
            page = document[index]
            ticks = list(_ticks(document, page)) if document.formenv else []
            if raw.FPDFPage_GetAnnotCount(page):  # What was typed on it is not yet a part of it.
                raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
                page.close()
                page = document[index]
            yield _shown(page) if read.options.vision else _read(page, ticks)
            page.close()


def _ticks(document: Any, page: Any) -> Iterator[Box]:
    """Yield a mark for each of a form's boxes, whose ticks are drawings."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note, at = raw.FPDFPage_GetAnnot(page, index), raw.FS_RECTF()
        kind = raw.FPDFAnnot_GetFormFieldType(document.formenv, note)
        if kind in _TICKED_FIELDS and raw.FPDFAnnot_GetRect(note, at):
            mark = "[x]" if raw.FPDFAnnot_IsChecked(document.formenv, note) else "[ ]"
            yield Box.around(mark, [(at.left, -at.top), (at.right, -at.bottom)], 0)
        raw.FPDFPage_CloseAnnot(note)


def _read(page: Any, ticks: list[Box]) -> Page:
    text = _text(page.get_textpage(), ticks)
    is_garbled = len(_GARBLED.findall(text)) > len(text) / 4
    if not is_garbled and not _is_drawn(page, len(text)):
        return Page(_GARBLED.sub("", text))
    from mlxq_documents import ocr

    width, height = page.get_size()
    scale = min(
        ocr.LONG_SIDE / (1.4 * width * height) ** 0.5, 4 * ocr.LONG_SIDE / max(width, height)
    )
    found = ocr.read_image(page.render(scale=scale).to_pil())
    return found if is_garbled or len(found.text) > 1.2 * len(text) else Page(text)


def _shown(page: Any) -> Page:
    from mlxq_documents.pictures import shown

    width, height = page.get_size()
    scale = min(SHOWN_DPI / 72, (SHOWN_PIXELS["auto"] / (width * height)) ** 0.5)
    return shown(page.render(scale=scale).to_pil())


def _is_drawn(page: Any, characters: int) -> bool:
    """Return whether a page may show words as a picture or as outlines."""
    if not characters:
        return any(True for _ in page.get_objects())
    if not (shares := [share for share, most in _SCANNED if characters < most]):
        return False
    bounds = (each.get_bounds() for each in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(area > page.get_width() * page.get_height() * min(shares))


def _text(layer: Any, ticks: list[Box]) -> str:
    codes = [raw.FPDFText_GetUnicode(layer, index) for index in range(layer.count_chars())]
    characters = "".join(map(chr, codes)).replace("\ufffe", _HYPHEN)
    spans = [match.span() for match in re.finditer(rf"[^\s{_HYPHEN}]+{_HYPHEN}?", characters)]
    by_angle = collections.defaultdict(list)
    for span in spans:
        by_angle[round(raw.FPDFText_GetCharAngle(layer, span[0]) * 4 / math.pi) % 8].append(span)
    # The page's own direction comes first, and then any other, such as a note in the margin.
    directions = sorted(by_angle, key=lambda eighth: -len(by_angle[eighth]))
    texts = (
        _boxes(layer, characters, by_angle[n], n * math.pi / 4) + (ticks if n == 0 else [])
        for n in directions
    )
    return "\n\n".join(map(in_reading_order, texts))


def _boxes(layer: Any, characters: str, spans: list[tuple[int, int]], angle: float) -> list[Box]:
    """Return the runs of words that stand close together on a line."""

    def place(index: int) -> Box:
        left, low, right, high = layer.get_charbox(index, loose=True)
        return Box.around("", [(left, -low), (right, -high)], angle)

    boxes: list[Box] = []
    for start, end in (each for span in spans for each in _words(characters, *span, place)):
        word = _joined(place(start), place(end - 1), _spelled(characters[start:end]))
        last = boxes[-1] if boxes else None
        if last and last.is_level_with(word) and _gap(last, word) < 0.7 * word.height:
            boxes[-1] = _joined(last, word, f"{last.text} {word.text}")
        else:
            boxes.append(word)
    return boxes


def _words(text: str, start: int, end: int, place: Callable[[int], Box]) -> list[tuple[int, int]]:
    """Split what PDFium takes for one word: a column of short cells, or a price's raised cents."""

    def are_apart(one: Box, other: Box, are_digits: bool) -> bool:
        small, large = sorted((one.height, other.height))
        return not one.is_level_with(other) or (are_digits and small < 0.8 * large)

    if not are_apart(place(start), place(end - 1), True):
        return [(start, end)]
    inner = range(start + 1, end)
    cuts = [n for n in inner if are_apart(place(n - 1), place(n), text[n - 1 : n + 1].isdigit())]
    return list(itertools.pairwise([start, *cuts, end]))


def _joined(one: Box, other: Box, text: str) -> Box:
    return one._replace(
        text=text, left=min(one.left, other.left), right=max(one.right, other.right)
    )


def _gap(one: Box, other: Box) -> float:
    return max(one.left, other.left) - min(one.right, other.right)


def _spelled(word: str) -> str:
    word = word.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace(_HYPHEN, "-")
    return _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), word)
