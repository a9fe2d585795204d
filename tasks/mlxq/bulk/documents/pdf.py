"""Reads PDFs with PDFium. A page that has no usable text layer goes through OCR."""

import collections
import itertools
import math
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import pypdfium2
from pypdfium2 import raw

from mlxq.bulk.documents.layout import Box, in_reading_order
from mlxq.bulk.documents.pages import ENCRYPTED, Page, Pages, Unreadable, require_few_pages

STAMP = 200
"""On a page that is mostly a picture, fewer characters than this are a stamp or a page number."""

_GARBLED = re.compile(r"[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_HYPHEN = "\x02"
"""PDFium gives this for a hyphen at the end of a line, and no line break after it."""


def pdf_pages(data: bytes) -> Pages:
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
            if document.formenv:  # What was typed into a form is not yet a part of the page.
                form = document[index]
                form.flatten()
                form.close()
            page = document[index]
            yield _read(page)
            page.close()


def _read(page: Any) -> Page:
    text = _text(page.get_textpage())
    is_garbled = len(_GARBLED.findall(text)) > len(text) / 4
    if not is_garbled and (len(text) >= STAMP or not _is_drawn(page, has_text=bool(text))):
        return Page(_GARBLED.sub("", text))
    from mlxq.bulk.documents import ocr

    width, height = page.get_size()
    scale = min(
        ocr.LONG_SIDE / (1.4 * width * height) ** 0.5, 4 * ocr.LONG_SIDE / max(width, height)
    )
    found = ocr.read_image(page.render(scale=scale).to_pil())
    return found if is_garbled or len(found.text) > len(text) else Page(text)


def _is_drawn(page: Any, has_text: bool) -> bool:
    """Return whether a page may show words as a picture or as outlines."""
    if not has_text:
        return any(True for _ in page.get_objects())
    bounds = (each.get_bounds() for each in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(area > page.get_width() * page.get_height() / 5)


def _text(layer: Any) -> str:
    codes = [raw.FPDFText_GetUnicode(layer, index) for index in range(layer.count_chars())]
    characters = "".join(map(chr, codes)).replace("\ufffe", _HYPHEN)
    spans = [match.span() for match in re.finditer(rf"[^\s{_HYPHEN}]+{_HYPHEN}?", characters)]
    by_angle = collections.defaultdict(list)
    for span in spans:
        by_angle[round(raw.FPDFText_GetCharAngle(layer, span[0]) * 4 / math.pi) % 8].append(span)
    # The page's own direction comes first, and then any other, such as a note in the margin.
    directions = sorted(by_angle, key=lambda eighth: -len(by_angle[eighth]))
    texts = (_boxes(layer, characters, by_angle[n], n * math.pi / 4) for n in directions)
    return "\n\n".join(map(in_reading_order, texts))


def _boxes(layer: Any, characters: str, spans: list[tuple[int, int]], angle: float) -> list[Box]:
    """Return the runs of words that stand close together on a line."""

    def place(index: int) -> Box:
        left, low, right, high = layer.get_charbox(index, loose=True)
        return Box.around("", [(left, -low), (right, -high)], angle)

    boxes: list[Box] = []
    for start, end in (each for span in spans for each in _on_one_line(*span, place)):
        word = _joined(place(start), place(end - 1), _spelled(characters[start:end]))
        last = boxes[-1] if boxes else None
        if last and last.is_level_with(word) and _gap(last, word) < 0.7 * word.height:
            boxes[-1] = _joined(last, word, f"{last.text} {word.text}")
        else:
            boxes.append(word)
    return boxes


def _on_one_line(start: int, end: int, place: Callable[[int], Box]) -> list[tuple[int, int]]:
    """Split a word that is really several. PDFium takes a column of short cells for one word."""
    if place(start).is_level_with(place(end - 1)):
        return [(start, end)]
    cuts = [at for at in range(start + 1, end) if not place(at - 1).is_level_with(place(at))]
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
