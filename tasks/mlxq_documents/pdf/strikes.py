"""Finds the lines that are drawn through words, by looking at the page without its text."""

from collections import defaultdict

import numpy as np

from mlxq_documents.layout.boxes import Bounds
from mlxq_documents.pdf.text_layer import Run
from mlxq_documents.pdf.view import View, difference

CONTRAST = 40
MIDDLE = 0.36, 0.66
"""A line that strikes a word lies between these shares of its height, from its top."""

Stretch = tuple[float, float]


def strikes_of(view: View, runs: list[Run]) -> dict[Run, Stretch]:
    """Return each word that a line crosses, with where that line starts and ends along the text.

    A table's rule or a form's line may cross a word too, but goes on far past the words.
    """
    crossed = defaultdict(list)
    for run in runs:
        if line := _line_through(view, run):
            crossed[run.is_upright, *line].append(run)
    struck: dict[Run, Stretch] = {}
    for (is_upright, _, start, end), own in crossed.items():
        along = [each.bounds[0::2] if is_upright else each.bounds[1::2] for each in own]
        slack = 1.5 * max(each.height for each in own)
        if start > min(a for a, _ in along) - slack and end < max(b for _, b in along) + slack:
            struck |= dict.fromkeys(own, (start, end))
    return struck


def _line_through(view: View, run: Run) -> tuple[int, float, float] | None:
    """Return the row of pixels, the start and the end of a thin line through a word's middle."""
    own = view.cut(view.backdrop, run.bounds)
    if own.size == 0 or (own == own[0, 0]).all() or abs((run.angle + 45) % 90 - 45) > 1:
        return None
    left, top, right, bottom = run.bounds
    strip: Bounds = (
        (0, top, view.size[0], bottom) if run.is_upright else (left, 0, right, view.size[1])
    )
    pixels = view.cut(view.backdrop, strip)
    pixels = pixels if run.is_upright else pixels.swapaxes(0, 1)  # [across the line, along it, 3]
    first, last = (max(0, round(each * view.scale)) for each in run.bounds[1 - run.is_upright :: 2])
    pixels = pixels[::-1] if round(run.angle / 90) % 4 in (1, 2) else pixels
    low, high = (round(len(pixels) * share) for share in MIDDLE)
    if low < 2 or high + 1 >= len(pixels):
        return None
    # A thin line differs from the paper both above and below it, unlike a shaded cell's edge.
    above, below = pixels[low - 2], pixels[high + 1]
    ink = (
        np.minimum(
            difference(pixels[low : high + 1], above), difference(pixels[low : high + 1], below)
        )
        > CONTRAST
    )
    row = int(ink[:, first:last].sum(axis=1).argmax())
    edges = np.flatnonzero(np.diff(ink[row], prepend=False, append=False)).reshape(-1, 2)
    start, end = max(edges, key=lambda at: min(at[1], last) - max(at[0], first), default=(0, 0))
    if min(end, last) - max(start, first) < min(0.8 * (last - first), 0.7 * len(pixels)):
        return None
    place = round((top + bottom if run.is_upright else left + right) / 2 / run.height)
    return place, start / view.scale, end / view.scale
