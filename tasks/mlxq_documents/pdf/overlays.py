"""Sorts a page's text objects into sheets, so that none is read with one that it lies on.

PDFium drops a character that stands where the same one stood just before. An amount that replaces
a covered one would lose the digits that they share.
"""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
from pypdfium2 import raw

from mlxq_documents.layout.boxes import Bounds, bounds_of, corners_of
from mlxq_documents.pdf.view import View

NEAR = 128
"""PDFium compares only the objects of one line, so those further apart than this are not tried."""
MOST_SHEETS = 8


def sheets_of(view: View) -> list[list[Any]]:
    """The first sheet has every object that lies on no other."""
    items = view.objects.get(raw.FPDF_PAGEOBJ_TEXT, [])
    levels = [0] * len(items)
    for upper, lower in _overlaps([_bounds(view, item) for item in items]):
        if _font(items[upper]) == _font(items[lower]):
            levels[upper] = min(MOST_SHEETS - 1, max(levels[upper], levels[lower] + 1))
    sheets: list[list[Any]] = [[] for _ in range(max(levels, default=0) + 1)]
    for item, level in zip(items, levels, strict=True):
        sheets[level].append(item.raw)
    return sheets


def address_of(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _font(item: Any) -> tuple[int | None, int]:
    return address_of(raw.FPDFTextObj_GetFont(item.raw)), round(item.get_font_size())


def _bounds(view: View, item: Any) -> Bounds:
    if item.container is None:
        return view.bounds(*item.get_bounds())
    return bounds_of(view.point_within(item, *at) for at in corners_of(item.get_bounds()))


def _overlaps(bounds: list[Bounds]) -> Iterator[tuple[int, int]]:
    """Yield each box with each earlier one that shares over half of the smaller of the two."""
    for start in range(0, len(bounds), NEAR):
        first = max(0, start - NEAR)
        left, top, right, bottom = np.array(bounds[first : start + NEAR], np.float32).T
        own, areas = slice(start - first, None), (right - left) * (bottom - top)
        width = np.minimum.outer(right[own], right) - np.maximum.outer(left[own], left)
        height = np.minimum.outer(bottom[own], bottom) - np.maximum.outer(top[own], top)
        shares = width.clip(0) * height.clip(0) > np.minimum.outer(areas[own], areas) / 2
        for upper, lower in np.argwhere(np.tril(shares, start - first - 1)).tolist():
            yield start + upper, first + lower
