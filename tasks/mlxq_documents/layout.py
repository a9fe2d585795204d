"""Puts a page's pieces of text in reading order, from where they stand.

A PDF may draw its text in any order, and OCR finds each cell of a table by itself. Pieces at one
height make a line, so a table keeps its rows. Columns of prose are read one after the other.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

LEAST_COLUMN_LINES = 4
EMPTY_CELL = "_"

Point = tuple[float, float]


class Box(NamedTuple):
    """A piece of text on one line. `top` grows down the page."""

    text: str
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, text: str, corners: Iterable[Point], angle: float) -> "Box":
        """Return the box of some corners, on a page whose lines are turned clockwise by `angle`."""
        sin, cos = math.sin(angle), math.cos(angle)
        xs, ys = zip(*((x * cos + y * sin, y * cos - x * sin) for x, y in corners), strict=True)
        return cls(text, min(xs), min(ys), max(xs), max(ys))

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def is_level_with(self, other: "Box") -> bool:
        shared = min(self.bottom, other.bottom) - max(self.top, other.top)
        return shared > 0.5 * min(self.height, other.height)


def in_reading_order(boxes: list[Box]) -> str:
    lines: list[str] = []
    for block in _blocks(sorted(boxes, key=lambda box: box.top + box.bottom)):
        bottom, columns = math.inf, list[Box]()
        for row in _rows(block):
            if row[0].top - bottom > row[0].height:
                lines.append("")
            row.sort(key=lambda box: box.left)
            if len(row) >= len(columns) or row[0].top - bottom > 3 * row[0].height:
                columns = row
            # One space could join the numbers of two cells, as in "2 450.00".
            lines.append("  ".join(_cells(row, columns)))
            bottom = max(box.bottom for box in row)
    return "\n".join(lines)


def _cells(row: list[Box], columns: list[Box]) -> list[str]:
    """Return a row's texts, with a mark if it skips one column of a fuller row above."""
    under = [
        [n for n, above in enumerate(columns) if box.left < above.right and above.left < box.right]
        for box in row
    ]
    cells = {found[0]: box.text for found, box in zip(under, row, strict=True) if len(found) == 1}
    # A row that skips more is most often a total, whose place says nothing.
    if len(cells) < len(row) or max(cells) - min(cells) > len(cells):
        return [box.text for box in row]
    return [cells.get(n, EMPTY_CELL) for n in range(min(cells), max(cells) + 1)]


def _rows(boxes: list[Box]) -> list[list[Box]]:
    rows: list[list[Box]] = []
    for box in boxes:
        row = rows[-1] if rows else []
        is_below = any(min(b.right, box.right) - max(b.left, box.left) > box.height for b in row)
        if row and not is_below and box.is_level_with(min(row, key=lambda each: each.height)):
            row.append(box)
        else:
            rows.append([box])
    return rows


def _blocks(boxes: list[Box]) -> Iterator[list[Box]]:
    """Yield the boxes, which are sorted from the top, in stretches with no columns of prose."""
    edges = Counter(round(box.left / box.height) * box.height for box in filter(_is_prose, boxes))
    for edge in sorted(edge for edge, count in edges.most_common(6) if count >= 3):
        gutter = min((b.left for b in boxes if abs(b.left - edge) <= b.height), default=edge) - 1
        groups = itertools.groupby(boxes, lambda box, x=gutter: box.left < x < box.right)  # type: ignore[misc]
        bands = [list(band) for _, band in groups]
        columns = [_columns(band, gutter) for band in bands]
        if any(columns):
            for band, pair in zip(bands, columns, strict=True):
                for stretch in pair or [band]:
                    yield from _blocks(stretch)
            return
    yield boxes


def _columns(band: list[Box], gutter: float) -> list[list[Box]] | None:
    sides = [[b for b in band if b.right <= gutter], [b for b in band if b.right > gutter]]
    prose = [list(filter(_is_prose, side)) for side in sides]
    for side, lines in zip(sides, prose, strict=True):
        if len(lines) < max(LEAST_COLUMN_LINES, 0.6 * len(side)):
            return None
    # Short cells beside the lines show that these are the wrapped cells of a table.
    beside = (row for side in sides for row in _rows(side) if len(row) > 1)
    if sum(len(max(row, key=lambda box: box.left).text.split()) <= 2 for row in beside) > 2:
        return None
    narrow, wide = sorted(max(box.right - box.left for box in lines) for lines in prose)
    return sides if narrow > 0.7 * wide else None


def _is_prose(box: Box) -> bool:
    is_wide = box.right - box.left > 8 * box.height > 0
    return is_wide and sum(word.isalpha() for word in box.text.split()) >= 4
