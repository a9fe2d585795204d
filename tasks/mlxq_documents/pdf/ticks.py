"""Finds the tick boxes and radio buttons that are only drawings, as a browser prints them."""

import re
from enum import Enum, auto

import numpy as np
from pypdfium2 import raw

from mlxq_documents.layout.boxes import Bounds, bounds_of, corners_of, overlap
from mlxq_documents.pdf.text_layer import Run
from mlxq_documents.pdf.view import View, difference

CONTRAST = 40
SIDES = 6, 20
"""A box is between so many points wide."""
MOST_SHAPES = 1000
"""A page with more small shapes has a plot or a map."""

UNCLEAR = "a small drawing beside a word, which may be a ticked box"

_LABEL = re.compile(r"\w\w|[\u3040-\u9fff]")


class _Inside(Enum):
    EMPTY = auto()
    MARKED = auto()
    SOLID = auto()


def drawn_ticks(
    view: View, runs: list[Run], known: list[Bounds]
) -> tuple[list[tuple[str, Bounds]], bool]:
    """Return the marks for the boxes other than those `known`, and whether some are unclear.

    An icon looks like a ticked box, so one counts only if the page has an empty box of its size.
    """
    found: dict[Bounds, _Inside] = {}
    for shape in (shapes := _squares(view)):
        is_new = not any(overlap(shape, each, min) > 0.5 for each in (*known, *found))
        if is_new and _has_label(shape, runs) and (inside := _inside(view, shape)):
            found |= {} if _is_in_grid(shape, shapes) else {shape: inside}
    empty = [_side(shape) for shape, inside in found.items() if inside is _Inside.EMPTY]
    ticks, is_unclear = [], False
    for shape, inside in found.items():
        has_twin = any(abs(_side(shape) - side) < side / 6 for side in empty)
        if has_twin and inside is _Inside.SOLID:
            return [], True  # It may be the chosen one, or the key of a chart.
        if has_twin:
            ticks.append(("[x]" if inside is _Inside.MARKED else "[ ]", shape))
        else:  # A solid shape by itself is a bullet.
            is_unclear |= inside is _Inside.MARKED
    return ticks, is_unclear


def _side(shape: Bounds) -> float:
    return shape[2] - shape[0]


def _squares(view: View) -> list[Bounds]:
    """Return the small paths that are as wide as they are high, with the largest first."""
    shapes = []
    for item in view.objects.get(raw.FPDF_PAGEOBJ_PATH, ()):
        left, low, right, high = own = item.get_bounds()
        if abs(right - left - high + low) < (right - left) / 7:
            shape = bounds_of(view.point_within(item, *at) for at in corners_of(own))
            if SIDES[0] <= _side(shape) <= SIDES[1] and overlap(shape, (0, 0, *view.size), min):
                shapes.append(shape)
    return sorted(shapes, key=_side, reverse=True) if len(shapes) <= MOST_SHAPES else []


def _is_in_grid(shape: Bounds, shapes: list[Bounds]) -> bool:
    left, top, right, bottom = shape
    reach = _side(shape) / 8
    around = left - reach, top - reach, right + reach, bottom + reach
    return any(overlap(around, each) and overlap(shape, each, min) < 0.3 for each in shapes)


def _has_label(shape: Bounds, runs: list[Run]) -> bool:
    """A word of about its size stands beside it, and none within it."""
    side, is_beside = _side(shape), False
    for run in runs:
        along, across = (0, 1) if run.is_upright else (1, 0)
        if abs(sum(run.bounds[across::2]) - sum(shape[across::2])) > side:
            continue
        if overlap(shape, run.bounds, min) > 0.3:
            return False
        gap = max(run.bounds[along] - shape[along + 2], shape[along] - run.bounds[along + 2])
        if gap < 1.5 * side and 0.55 < side / max(run.height, 1) < 1.8:
            is_beside |= bool(_LABEL.search(run.text))
    return is_beside


def _inside(view: View, shape: Bounds) -> _Inside | None:
    """Return what a shape shows, or None if it has no frame that a reader sees."""
    left, top, right, bottom = shape
    pixels = view.cut(view.backdrop, (left - 1, top - 1, right + 1, bottom + 1))
    if min(pixels.shape[:2]) < 8:
        return None
    ink = difference(pixels, pixels[:1, :1]) > CONTRAST
    edges = (np.rot90(ink, turns) for turns in range(4))
    if not all(each[: len(each) // 3, each.shape[1] // 2].any() for each in edges):
        return None
    inset = _side(shape) * 0.27
    inner = view.cut(view.backdrop, (left + inset, top + inset, right - inset, bottom - inset))
    if difference(inner, inner[:1, :1]).max() > CONTRAST:
        return _Inside.MARKED
    is_blank = inner.min() > 235 or difference(inner, pixels[:1, :1]).max() < CONTRAST / 2
    return _Inside.EMPTY if is_blank else _Inside.SOLID
