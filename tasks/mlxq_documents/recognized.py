"""What OCR has found in a picture, and where that stands on the page that shows the picture."""

import re
from collections.abc import Callable

from pydantic import BaseModel

from mlxq_documents.layout.boxes import Box, Point, bounds_of, word_of
from mlxq_documents.pages import Page, Word

LEAST_CONFIDENCE = 0.5
SURE = 0.9
OTHER_SCRIPT = "OCR cannot read its script. It reads Latin letters, Chinese and Japanese"

_IDEOGRAPH = re.compile("[\u2e80-\u9fff]")

Placing = Callable[[float, float], Point]
"""Gives the point of a page for one of a picture, whose sides both count from 0 to 1."""


class Spot(BaseModel):
    text: str
    confidence: float
    corners: list[Point]
    """They go clockwise from the top left, in the pixels of the picture as it was turned."""


class Line(Spot):
    words: list[Spot]
    marks: int
    """How many letters the picture has there, going by the gaps between them."""

    @property
    def share_read(self) -> float:
        """OCR passes over the letters of a script that it lacks, and stays sure of the digits."""
        read = len("".join(self.text.split())) + 2 * len(_IDEOGRAPH.findall(self.text))
        return 1 if self.marks - read < 3 else read / self.marks

    def without_ideographs(self) -> "Line":
        words = [each for each in self.words if not _IDEOGRAPH.search(each.text)]
        text = " ".join(_IDEOGRAPH.sub(" ", self.text).split())
        return self.model_copy(update={"text": text, "words": words})


class Scan(BaseModel):
    lines: list[Line]
    size: tuple[int, int]
    turns: int
    skew: float
    """The picture was turned left by so many quarters, and its lines then have this angle."""

    @property
    def read(self) -> list[Line]:
        if self.is_other_script:
            return []
        lines = [e for e in self.lines if e.confidence >= LEAST_CONFIDENCE and e.share_read > 0.5]
        sure = "".join(line.text for line in lines if line.confidence >= SURE)
        if 10 * len(_IDEOGRAPH.findall(sure)) < len(sure):
            # On a Western page, doubtful ideographs are rows of asterisks or other ornaments.
            lines = [
                e.without_ideographs() if e.confidence < SURE and _is_ornament(e.text) else e
                for e in lines
            ]
        return [line for line in lines if line.text]

    @property
    def is_other_script(self) -> bool:
        missed = sum(line.marks for line in self.lines if line.share_read < 0.75)
        return missed >= 6 and missed > sum(line.marks for line in self.lines) / 2

    @property
    def left_out(self) -> str | None:
        """Why the picture, or some of its text, was not read."""
        count = sum(line.marks >= 6 for line in self.lines) - sum(e.marks >= 6 for e in self.read)
        some = f"OCR could not read {count:,} line(s), which may be faint or in another script"
        return OTHER_SCRIPT if self.is_other_script else some if count else None

    def point(self, x: float, y: float) -> Point:
        """Return a pixel of the turned picture as fractions of the picture as it was given."""
        x, y = x / self.size[0], y / self.size[1]
        for _ in range(self.turns):
            x, y = 1 - y, x
        return x, y

    def page_of(self, line: Line, place: Placing, size: Point) -> Page:
        """Return a line's text, with the boxes that its words have on a page of this size."""
        words: list[Word] = []
        for spot in line.words:
            if (at := line.text.find(spot.text, words[-1].end if words else 0)) >= 0:
                words.append(self._word(spot, at, place, size))
        is_whole = sum(w.end - w.start for w in words) >= len("".join(line.text.split()))
        return Page(
            line.text, True, words=words if is_whole else [self._word(line, 0, place, size)]
        )

    def boxes(self, place: Placing, size: Point, lines: list[Line] | None = None) -> list[Box]:
        """Return the lines, laid level, and scaled so that the picture's area is the page's."""
        scale = (size[0] * size[1] / self.size[0] / self.size[1]) ** 0.5
        return [
            Box.around(
                self.page_of(line, place, size),
                [(x * scale, y * scale) for x, y in line.corners],
                self.skew,
            )
            for line in (self.read if lines is None else lines)
        ]

    def _word(self, spot: Spot, at: int, place: Placing, size: Point) -> Word:
        bounds = bounds_of(place(*self.point(*corner)) for corner in spot.corners)
        return word_of(spot.text, at, bounds, size, round(spot.confidence, 3))


def _is_ornament(text: str) -> bool:
    """An ornament repeats a few shapes, unlike a sentence."""
    found = _IDEOGRAPH.findall(text)
    return len(found) > 2 and max(map(found.count, found)) >= len(found) / 2.5 > 1
