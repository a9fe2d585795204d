"""Cuts a page into stretches that are each read from the top, by finding its columns of prose."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from mlxq_documents.layout.boxes import Box

LEAST_COLUMN_LINES = 4

_MARKER = re.compile(r"[^\w\s]|\(?\w{1,4}[.)]|§? ?\d{1,3}(\.\d{1,2})*\.?")
"""A bullet, or the number of a clause."""


def blocks_of(boxes: list[Box]) -> list[list[Box]]:
    """A clause's number would pass for a table's cell, so it follows the line that it begins."""
    boxes = sorted(boxes, key=_middle)
    markers = _markers(boxes)
    taken = {id(marker) for marker in markers.values()}
    return [
        sorted([*block, *(markers[id(box)] for box in block if id(box) in markers)], key=_middle)
        for block in _blocks([box for box in boxes if id(box) not in taken])
    ]


def rows_of(boxes: list[Box]) -> list[list[Box]]:
    """Group boxes, which are sorted from the top, by the line that they stand on."""
    rows: list[list[Box]] = []
    for box in boxes:
        row = rows[-1] if rows and not (box.stands_alone or rows[-1][0].stands_alone) else []
        is_below = any(box.gap_to(each) < -box.height for each in row)
        if row and not is_below and box.is_level_with(min(row, key=lambda each: each.height)):
            row.append(box)
        else:
            rows.append([box])
    return rows


def _middle(box: Box) -> float:
    return (box.top + box.bottom) / 2


def _markers(boxes: list[Box]) -> dict[int, Box]:
    """Return each marker by the id of the words that follow it."""
    found = {}
    for marker in (box for box in boxes if _MARKER.fullmatch(box.text)):
        first, last = (bisect.bisect(boxes, y, key=_middle) for y in (marker.top, marker.bottom))
        after = [box for box in boxes[first:last] if 0 <= box.left - marker.right < 4 * box.height]
        if after and re.search(r"[^\W\d]{3}", (body := min(after, key=lambda b: b.left)).text):
            found[id(body)] = marker
    # In "4. (a) The tenant", only the inner one is a marker.
    return {body: marker for body, marker in found.items() if id(marker) not in found}


def _blocks(boxes: list[Box]) -> Iterator[list[Box]]:
    """Yield the boxes, which are sorted from the top, in stretches with no columns of prose."""
    for gutter in dict.fromkeys(_gutters(boxes)):
        groups = itertools.groupby(boxes, lambda box, x=gutter: box.left < x < box.right)  # type: ignore[misc]
        bands = [list(band) for _, band in groups]
        columns = [_columns(band, gutter) for band in bands]
        if any(columns):
            for band, pair in zip(bands, columns, strict=True):
                for stretch in pair or [band]:
                    yield from _blocks(stretch)
            return
    yield boxes


def _gutters(boxes: list[Box]) -> Iterator[float]:
    """Yield where columns may begin. Headings and numbers may hang to the left of their lines."""
    edges = Counter(round(box.left / box.height) * box.height for box in filter(_is_prose, boxes))
    for edge in sorted(edge for edge, count in edges.most_common(6) if count >= 3):
        for reach in (4, 1):
            near = (b for b in boxes if -b.height <= edge - b.left <= reach * b.height)
            yield min((b.left for b in near if reach == 1 or b.right > edge), default=edge) - 1


def _columns(band: list[Box], gutter: float) -> list[list[Box]] | None:
    sides = [[b for b in band if b.right <= gutter], [b for b in band if b.right > gutter]]
    prose = [list(filter(_is_prose, side)) for side in sides]
    for side, lines in zip(sides, prose, strict=True):
        ends = sum(itertools.starmap(_ends_paragraph, itertools.pairwise(side)))
        if len(lines) < max(LEAST_COLUMN_LINES, 0.6 * (len(side) - ends)):
            return None
    # Short cells beside the lines show that these are the wrapped cells of a table.
    beside = (row for side in sides for row in rows_of(side) if len(row) > 1)
    if sum(len(max(row, key=lambda box: box.left).text.split()) <= 2 for row in beside) > 2:
        return None
    narrow, wide = sorted(max(box.right - box.left for box in lines) for lines in prose)
    return sides if narrow > 0.7 * wide else None


def _ends_paragraph(line: Box, last: Box) -> bool:
    is_below = abs(last.left - line.left) < line.height > 2 * (last.top - line.bottom)
    return is_below and last.text.endswith(".") and _is_prose(line) and not _is_prose(last)


def _is_prose(box: Box) -> bool:
    is_wide = box.right - box.left > 8 * box.height > 0
    words = re.findall(r"(?<!\S)[^\W\d]+[.,;:]?(?!\S)|[\u3040-\u9fff]{3}", box.text)
    return is_wide and len(words) >= 4
