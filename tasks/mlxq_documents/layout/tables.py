"""Follows the columns of a table down a page and on to the next, so that its gaps are marked."""

from collections import deque

from mlxq_documents.layout.boxes import Box
from mlxq_documents.pages import EMPTY_CELL, Page

LEAST_KEPT = 3
"""A table of at least so many columns may go on after a gap, or on a later page."""
MOST_KEPT = 8
"""So many are remembered, since a page's footer and the next one's header have columns too."""

_Span = tuple[float, float]


class Columns:
    """The columns are those of the fullest row so far, widened by the rows that fit them."""

    def __init__(self) -> None:
        self._spans: list[_Span] = []
        self._kept = deque[list[_Span]](maxlen=MOST_KEPT)
        """The latest table is first."""

    def end(self) -> None:
        """Note a wide gap or a page's end. The table goes on only if a later row lines up."""
        self._spans = []

    def cells(self, row: list[Box]) -> list[Page]:
        """Return a row's texts from left to right, with a mark for each column that it skips."""
        if len(row) >= len(self._spans) and (earlier := self._continued_by(row)):
            self._keep(earlier)
        places = _places(row, self._spans)
        if places is None or len(row) > len(self._spans):
            if len(row) >= len(self._spans):
                self._keep([(box.left, box.right) for box in row])
            return [box.page for box in row]
        if len(row) > 1:
            self._widen(row, places)
        # The label of a total may stand anywhere, so its place says little.
        gaps, is_total = (
            places[-1] - places[0] - 1,
            row[2:] == [] and places[-1] + 1 == len(self._spans),
        )
        most = 3 if _is_aligned(row[0], self._spans[places[0]]) else 1
        if is_total and (gaps > most or row[0].text.endswith(":")):
            return [box.page for box in row]
        cells = {at: box.page for at, box in zip(places, row, strict=True)}
        return [cells.get(at, Page(EMPTY_CELL)) for at in range(places[0], places[-1] + 1)]

    def _continued_by(self, row: list[Box]) -> list[_Span] | None:
        """Return the columns of the table that a row goes on with, if it has fewer cells."""
        for age, spans in enumerate(self._kept):
            if len(row) >= LEAST_KEPT and _lines_up(row, spans, len(row)):
                return spans
            if not age and len(row) < len(spans) and _lines_up(row, spans, max(2, len(row) - 1)):
                return spans
        # Facing pages have different margins.
        for spans in self._kept if len(row) > LEAST_KEPT and not self._spans else ():
            by = row[0].left - spans[0][0]
            moved = [(left + by, right + by) for left, right in spans]
            if len(row) < len(spans) and _lines_up(row, moved, len(row)):
                return moved
        return None

    def _keep(self, spans: list[_Span]) -> None:
        self._spans = spans
        if spans in self._kept:
            self._kept.remove(spans)
        if len(spans) >= LEAST_KEPT:
            self._kept.appendleft(spans)

    def _widen(self, row: list[Box], places: list[int]) -> None:
        spans = self._spans
        for box, at in zip(row, places, strict=True):
            is_after = at == 0 or box.left > spans[at - 1][1]
            if is_after and (at + 1 == len(spans) or box.right < spans[at + 1][0]):
                spans[at] = min(spans[at][0], box.left), max(spans[at][1], box.right)


def _places(row: list[Box], spans: list[_Span]) -> list[int] | None:
    """Return the column of each cell, or None if the row does not fit the columns."""
    places: list[int] = []
    for box in row:
        gaps = [max(box.left, left) - min(box.right, right) for left, right in spans]
        under = [at for at, gap in enumerate(gaps) if gap < 0]
        if len(under) > 1:  # A long description may run on into the next column.
            under = [at for at in under if abs(spans[at][0] - box.left) < box.height / 2]
        elif not under:  # A number may be set to the right under a short heading.
            under = [at for at, gap in enumerate(gaps) if gap < 2 * box.height]
        if len(under) != 1 or (places and under[0] <= places[-1]):
            return None
        places += under
    return places


def _is_aligned(box: Box, span: _Span) -> bool:
    sides = box.left - span[0], box.right - span[1], (box.left + box.right - sum(span)) / 2
    return min(map(abs, sides)) < box.height / 2


def _lines_up(row: list[Box], spans: list[_Span], least: int) -> bool:
    if not (places := _places(row, spans)):
        return False
    aligned = sum(_is_aligned(box, spans[at]) for box, at in zip(row, places, strict=True))
    return aligned >= least
