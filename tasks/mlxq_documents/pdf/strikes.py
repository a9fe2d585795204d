"""Finds the lines that are drawn through words, by looking at the page without its text."""

import numpy as np
from numpy.typing import NDArray

from mlxq_documents.pdf.text_layer import Run
from mlxq_documents.pdf.view import Pixels, View, difference

CONTRAST = 40
MIDDLE = 0.36, 0.66
"""A line that strikes a word lies between these shares of its height, from its top."""

Stretch = tuple[float, float]


def strikes_of(view: View, runs: list[Run]) -> dict[Run, Stretch]:
    """Return each word that a line crosses, with where that line starts and ends along the text.

    A table's rule or a form's line may cross a word too, but goes on far past the words.
    """
    crossed: list[tuple[Stretch, list[Run]]] = []
    for run in runs:
        if line := _line_through(view, run):
            same = (own for other, own in crossed if _is_one_line(run, line, own[0], other))
            if own := next(same, None):
                own.append(run)
            else:
                crossed.append((line, [run]))
    struck: dict[Run, Stretch] = {}
    for (start, end), own in crossed:
        along = [each.bounds[0::2] if each.is_upright else each.bounds[1::2] for each in own]
        slack = 1.5 * max(each.height for each in own)
        if start > min(a for a, _ in along) - slack and end < max(b for _, b in along) + slack:
            struck |= dict.fromkeys(own, (start, end))
    return struck


def _is_one_line(run: Run, line: Stretch, other: Run, its_line: Stretch) -> bool:
    """The words of a line differ in height, and the ends of what strikes them by a pixel or so."""
    middles = (sum(each.bounds[run.is_upright :: 2]) / 2 for each in (run, other))
    pairs = [tuple(middles), *zip(line, its_line, strict=True)]
    is_near = all(abs(one - two) < run.height / 2 for one, two in pairs)
    return is_near and run.is_upright == other.is_upright


def _line_through(view: View, run: Run) -> Stretch | None:
    """Return the start and the end of a thin line through a word's middle."""
    own = view.cut(view.backdrop, run.bounds)
    if own.size == 0 or (own == own[0, 0]).all() or abs((run.angle + 45) % 90 - 45) > 1:
        return None
    pixels = _strip(view, run, 0)
    first, last = (max(0, round(each * view.scale)) for each in run.bounds[1 - run.is_upright :: 2])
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
    wider = _strip(view, run, run.height)
    row += low + (len(wider) - len(pixels)) // 2
    thin = _thin(wider, max(3, len(pixels) // 4))
    start, end = _followed(thin, row, start, -1), _followed(thin, row, end - 1, 1) + 1
    return start / view.scale, end / view.scale


def _strip(view: View, run: Run, margin: float) -> Pixels:
    """Return the page along a word's line, as [from the word's top down, along the page, 3]."""
    (left, top, right, bottom), (width, height) = run.bounds, view.size
    if run.is_upright:
        margin = max(0, min(margin, top, height - bottom))
        pixels = view.cut(view.backdrop, (0, top - margin, width, bottom + margin))
    else:
        margin = max(0, min(margin, left, width - right))
        pixels = view.cut(view.backdrop, (left - margin, 0, right + margin, height)).swapaxes(0, 1)
    return pixels[::-1] if round(run.angle / 90) % 4 in (1, 2) else pixels


def _thin(pixels: Pixels, reach: int) -> NDArray[np.bool_]:
    """Return which pixels differ from both the one so far above and the one so far below."""
    padded = np.pad(pixels, ((reach, reach), (0, 0), (0, 0)), "edge")
    above, below = padded[: -2 * reach], padded[2 * reach :]
    return np.minimum(difference(pixels, above), difference(pixels, below)) > CONTRAST


def _followed(thin: NDArray[np.bool_], row: int, column: int, step: int) -> int:
    """Return the last column of a line, which goes on in the next row of pixels if it slants."""
    while 0 <= column + step < thin.shape[1]:
        near = (at for at in (row, row - 1, row + 1, row - 2, row + 2) if 0 <= at < len(thin))
        if (row := next((at for at in near if thin[at, column + step]), -1)) < 0:
            break
        column += step
    return column
