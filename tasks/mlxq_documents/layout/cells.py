"""Joins the lines of a wrapped cell, where the other cells of its row stand at half its height."""

import itertools
import math
from collections.abc import Iterator

from mlxq_documents.layout.boxes import Box, joined

GAPS = 0.7, 0.35, 0.1, -0.2
"""The gap between two rows is over one of these shares of a line. The widest is tried first."""
MOST_LINES = 5


def unwrapped(boxes: list[Box], gaps: tuple[float, ...] = GAPS) -> Iterator[Box]:
    """Yield the boxes, which are sorted from the top, with one for each such cell.

    The first line of the cell would otherwise read as the end of the row before.
    """
    for band in _bands(boxes, gaps[0]):
        cells = _cells(band)
        if _is_row(cells):
            level = next(cell[0] for cell in cells if len(cell) == 1)
            yield from (_on_one_line(cell, level) for cell in cells)
        else:
            yield from unwrapped(band, gaps[1:]) if gaps[1:] and band[len(cells) :] else band


def _bands(boxes: list[Box], gap: float) -> list[list[Box]]:
    bands: list[list[Box]] = []
    bottom = -math.inf
    for box in boxes:
        if not bands or box.top - bottom > gap * box.height:
            bands.append([])
        bands[-1].append(box)
        bottom = max(bottom, box.bottom)
    return bands


def _cells(band: list[Box]) -> list[list[Box]]:
    """Return the boxes that stand above each other, each group from its top."""
    cells: list[list[Box]] = []
    right = -math.inf
    for box in sorted(band, key=lambda box: box.left):
        if not cells or box.left > right:
            cells.append([])
        cells[-1].append(box)
        right = max(right, box.right)
    return [sorted(cell, key=lambda box: box.top) for cell in cells]


def _is_row(cells: list[list[Box]]) -> bool:
    """Cells with equally many lines may be several rows, beside a cell that spans them."""
    single, wrapped = [c[0] for c in cells if not c[1:]], [c for c in cells if c[1:]]
    if not (single and wrapped) or len(set(map(len, wrapped))) < len(wrapped):
        return False
    if len(single) < 2 and not _is_amount_of(single[0], wrapped[0]):
        return False
    middles = [(cell[0].top + cell[-1].bottom) / 2 for cell in cells]
    return (
        max(middles) - min(middles) < min(box.height for box in single) / 4
        and not any(box.stands_alone for cell in cells for box in cell)
        and all(map(_is_wrapped, wrapped))
    )


def _is_amount_of(box: Box, lines: list[Box]) -> bool:
    """Anything may be level with the middle line of a paragraph, and the boxes of OCR stray."""
    is_number = sum(map(str.isdigit, box.text)) > sum(map(str.isalpha, box.text))
    is_between = len(lines) % 2 == 0 and not box.page.is_from_ocr
    return is_number and is_between and box.left > lines[0].right


def _is_wrapped(lines: list[Box]) -> bool:
    """Two numbers are never joined, and the lines of a cell share an edge or their middle."""
    if len(lines) > MOST_LINES or sum(not any(map(str.isalpha, e.text)) for e in lines) > 1:
        return False
    if lines[0].text.endswith(":"):  # It heads a block of its own, such as an address.
        return False
    for upper, lower in itertools.pairwise(lines):
        left, right = upper.left - lower.left, upper.right - lower.right
        is_aligned = min(abs(left), abs(right), abs(left + right) / 2) < upper.height / 2
        if upper.is_level_with(lower) or not is_aligned:
            return False
    return True


def _on_one_line(lines: list[Box], level: Box) -> Box:
    left, right = min(each.left for each in lines), max(each.right for each in lines)
    page = joined([each.page for each in lines], " ")
    return Box(page, left, level.top, right, level.bottom)
