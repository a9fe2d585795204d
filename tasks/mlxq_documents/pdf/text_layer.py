"""The words that a page's text layer holds, whether or not they can be seen."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from pypdfium2 import raw

from mlxq_documents.layout.boxes import Bounds, Box, bounds_of, corners_of
from mlxq_documents.pages import Page
from mlxq_documents.pdf.overlays import sheets_of
from mlxq_documents.pdf.view import View, without

GARBLED = re.compile(r"[\x00-\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")

_LIGATURE = re.compile("[\ufb00-\ufb06]")
_HYPHEN = "\x02"
"""PDFium gives this for a hyphen at the end of a line, and no line break after it."""
_TICKS = {
    **dict.fromkeys("\uf0fc\uf0fd\uf0fe\uf078", "[x]"),
    **dict.fromkeys("\uf0a8\uf06f\uf071", "[ ]"),
}
_BULLETS = dict.fromkeys("\uf0b7\uf0a7\uf0d8\uf076", "•")


class Run(NamedTuple):
    """A word, as the characters from `start` to `end` of its text layer."""

    start: int
    end: int
    text: str
    bounds: Bounds
    angle: float
    """How far its line is turned clockwise on the page as it is shown, in degrees."""

    @property
    def is_upright(self) -> bool:
        """Whether it runs across the page, and not up or down."""
        return round(self.angle / 90) % 2 == 0

    @property
    def height(self) -> float:
        left, top, right, bottom = self.bounds
        return bottom - top if self.is_upright else right - left


class TextLayer:
    def __init__(self, view: View) -> None:
        self._view, self._layers, sheets = view, list[Any](), sheets_of(view)
        for sheet in sheets:
            with without(item for other in sheets if other is not sheet for item in other):
                self._layers.append(view.page.get_textpage())
        self._places = [
            (layer.raw, at) for layer in self._layers for at in range(layer.count_chars() + 1)
        ]
        # The place after a layer's last character has none, and parts it from the next layer.
        codes = (raw.FPDFText_GetUnicode(*place) for place in self._places)
        characters = [chr(min(code, 0x10FFFF)) for code in codes]
        for end in itertools.accumulate(layer.count_chars() + 1 for layer in self._layers):
            characters[end - 1] = "\n"
        self.characters = "".join(characters).replace("\ufffe", _HYPHEN)
        self._rect, self._matrix = raw.FS_RECTF(), raw.FS_MATRIX()

    def runs(self) -> Iterator[Run]:
        for match in re.finditer(rf"[^\s{_HYPHEN}]+{_HYPHEN}?", self.characters):
            start, end = match.span()
            angle = self._angle(start)
            if end - start > 1 and self._are_apart(start, end - 1, angle, True):
                # PDFium takes a column of short cells, or a price's raised cents, for one word.
                inner = range(start + 1, end)
                digits = (self.characters[at - 1 : at + 1].isdigit() for at in inner)
                cuts = [
                    at
                    for at, both in zip(inner, digits, strict=True)
                    if self._are_apart(at - 1, at, angle, both)
                ]
                yield from itertools.starmap(self.run, itertools.pairwise([start, *cuts, end]))
            else:
                yield self.run(start, end, angle)

    def run(self, start: int, end: int, angle: float | None = None) -> Run:
        first, last = self.bounds(start), self.bounds(end - 1)
        bounds = bounds_of([first[:2], first[2:], last[:2], last[2:]])
        text = _spelled(self.characters[start:end])
        return Run(start, end, text, bounds, self._angle(start) if angle is None else angle)

    def bounds(self, at: int) -> Bounds:
        raw.FPDFText_GetLooseCharBox(*self._places[at], rect := self._rect)
        return self._view.bounds(rect.left, rect.bottom, rect.right, rect.top)

    def object_of(self, at: int) -> Any:
        return raw.FPDFText_GetTextObject(*self._places[at])

    def is_drawn(self, run: Run) -> bool:
        """Return whether a word is meant to leave ink, unlike those of a scan's OCR layer."""
        mode = raw.FPDFTextObj_GetTextRenderMode(self.object_of(run.start))
        return bool(mode != raw.FPDF_TEXTRENDERMODE_INVISIBLE)

    def may_lack_glyphs(self, run: Run) -> bool:
        """Return whether a word may be blank here only because this machine lacks its font."""
        item = self.object_of(run.start)
        if run.text.isascii() or raw.FPDFFont_GetIsEmbedded(raw.FPDFTextObj_GetFont(item)) == 1:
            return False
        return any(ord(each) > 0x24F for each in run.text)

    def _angle(self, at: int) -> float:
        """PDFium's own angle of a character counts the slant of italics too."""
        raw.FPDFText_GetMatrix(*self._places[at], matrix := self._matrix)
        (x0, y0), (x1, y1) = self._view.point(0, 0), self._view.point(matrix.a, matrix.b)
        is_reversed: bool = raw.FPDFText_GetFontSize(*self._places[at]) < 0
        return (math.degrees(math.atan2(y1 - y0, x1 - x0)) + 180 * is_reversed) % 360

    def _are_apart(self, first: int, second: int, angle: float, are_digits: bool) -> bool:
        turn = math.radians(angle)
        one, other = (
            Box.around(Page(""), corners_of(self.bounds(at)), turn) for at in (first, second)
        )
        small, large = sorted((one.height, other.height))
        rise = abs(one.top + one.bottom - other.top - other.bottom) / 2
        is_shifted = small < 0.8 * large or rise > 0.18 * large
        return not one.is_level_with(other) or (are_digits and is_shifted)


def _spelled(word: str) -> str:
    if word.isascii():
        return word.replace(_HYPHEN, "-")
    word = word.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace(_HYPHEN, "-")
    word = word.translate(str.maketrans(_TICKS | _BULLETS | {"\uf06d": "µ"}))
    return _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), word)
