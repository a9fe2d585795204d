"""A piece of text with its place, and how several are joined without losing their words' boxes."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from mlxq_documents.pages import Page, Word

Point = tuple[float, float]
Bounds = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class Box(NamedTuple):
    """A piece of text on one line, on a page that is turned so that its lines are level."""

    page: Page
    """Its text and its words, whose boxes count on the page as it is shown."""
    left: float
    top: float
    right: float
    bottom: float
    stands_alone: bool = False
    """Whether it has several lines, as a picture's text has, and so shares no row."""

    @classmethod
    def around(cls, page: Page, corners: Iterable[Point], angle: float) -> "Box":
        """Return the box of some corners, on a page whose lines are turned clockwise by `angle`."""
        sin, cos = math.sin(angle), math.cos(angle)
        return cls(page, *bounds_of((x * cos + y * sin, y * cos - x * sin) for x, y in corners))

    @property
    def text(self) -> str:
        return self.page.text

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def is_level_with(self, other: "Box") -> bool:
        shared = min(self.bottom, other.bottom) - max(self.top, other.top)
        return shared > 0.5 * min(self.height, other.height)

    def gap_to(self, other: "Box") -> float:
        """Return the width between two boxes, which is negative if one is above the other."""
        return max(self.left, other.left) - min(self.right, other.right)


def bounds_of(points: Iterable[Point]) -> Bounds:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def corners_of(bounds: Bounds) -> list[Point]:
    left, top, right, bottom = bounds
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def overlap(one: Bounds, other: Bounds, of: Callable[[float, float], float] = max) -> float:
    """Return the area that two boxes share, as a part of the larger or, with `min`, the smaller."""
    width, height = (min(one[n + 2], other[n + 2]) - max(one[n], other[n]) for n in (0, 1))
    area = of(*((right - left) * (bottom - top) for left, top, right, bottom in (one, other)))
    return width * height / area if min(width, height, area) > 0 else 0


def word_of(
    text: str, at: int, bounds: Bounds, size: Point, confidence: float | None = None
) -> Word:
    """Return a word at an offset of its text, with its bounds as fractions of a page's size."""
    left, top, right, bottom = (
        round(min(1, max(0, each / whole)), 4) for each, whole in zip(bounds, size * 2, strict=True)
    )
    return Word(at, at + len(text), left, top, right, bottom, confidence)


def joined(pages: Sequence[Page], between: str) -> Page:
    words: list[Word] = []
    at = 0
    for page in pages:
        words += (Word(w[0] + at, w[1] + at, *w[2:]) for w in page.words) if at else page.words
        at += len(page.text) + len(between)
    text = between.join(page.text for page in pages)
    return Page(text, any(page.is_from_ocr for page in pages), words=words)
