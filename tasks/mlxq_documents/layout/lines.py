"""Writes a page's pieces of text as lines."""

import math
import re

from mlxq_documents.layout.blocks import blocks_of, rows_of
from mlxq_documents.layout.boxes import Box, joined
from mlxq_documents.layout.cells import unwrapped
from mlxq_documents.layout.tables import Columns
from mlxq_documents.pages import Page

_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")


def in_reading_order(boxes: list[Box], columns: Columns | None = None) -> Page:
    """`columns` are those of the pages before, in case one of their tables goes on."""
    columns, lines = columns or Columns(), list[Page]()
    if is_mirrored := is_right_to_left("".join(box.text for box in boxes)):
        boxes = [box._replace(left=-box.right, right=-box.left) for box in boxes]
    for block in blocks_of(boxes):
        bottom = math.inf
        columns.end()
        for row in rows_of(list(unwrapped(block))):
            gap = (row[0].top - bottom) / max(row[0].height, 0.1)
            lines += [Page("")] * (gap > 1)
            if gap > 3:
                columns.end()
            cells = columns.cells(sorted(row, key=lambda box: box.left))
            if not is_mirrored and is_right_to_left("".join(cell.text for cell in cells)):
                cells.reverse()
            # One space could join the numbers of two cells, as in "2 450.00".
            lines.append(joined(cells, "  "))
            bottom = max(box.bottom for box in row)
    return joined(lines, "\n")


def is_right_to_left(text: str) -> bool:
    own = len(_RIGHT_TO_LEFT.findall(text))
    return bool(own) and 2 * own > sum(map(str.isalpha, text))
