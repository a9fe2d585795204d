"""Tells which words of a text layer a reader sees, by drawing the page with and without them."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from mlxq_documents.layout.boxes import Bounds, overlap
from mlxq_documents.pdf.overlays import address_of
from mlxq_documents.pdf.strikes import Stretch, strikes_of
from mlxq_documents.pdf.text_layer import Run, TextLayer
from mlxq_documents.pdf.view import Pixels, View, difference, without

FAINTEST = 12
"""A word is seen if it changes a colour of some pixel by more than this, out of 255."""
MOST_DRAWINGS = 100
"""Words that share a place are told apart by drawing the page again, up to this often."""

CROPPED, HIDDEN = "text outside the page", "text that is covered or invisible"
STRUCK, REPEATED = "struck-out text", "the second copy of overprinted text"


class Visibility:
    def __init__(self, view: View, layer: TextLayer, scans: list[Bounds]) -> None:
        """`scans` are the pictures that are large enough to have an OCR layer below them."""
        self._view, self._layer, self._scans = view, layer, scans
        self._copies: dict[Run, list[Run]] = {}
        self.left_out = Counter[str]()
        """How many words were left out for each cause."""
        self.in_scans: list[Run] = []
        """The words that stand for a scan's letters, and leave no ink of their own."""
        self.struck: list[Bounds] = []
        """Where the characters stand that are struck out."""

    def seen(self) -> list[Run]:
        runs = self._distinct([run for run in self._layer.runs() if self._is_on_page(run)])
        if not runs:
            return []
        self.ink = difference(self._view.whole, self._view.backdrop)
        shared = self._sharing_a_place(runs)
        own_ink = self._own_ink(shared)
        parts = {run: list(self._inked(run, own_ink.get(run, self.ink))) for run in runs}
        blank = [run for run in runs if not parts[run]]
        is_below_scan = len(blank) > len(runs) / 2
        self.in_scans = [
            run
            for run in blank
            if self._stands_for_ink(run, is_below_scan)
            and not any(map(parts.get, shared.get(run, ())))
        ]
        parts |= {run: [run] for run in self.in_scans}
        self.left_out[HIDDEN] += sum(parts[run] != [run] for run in runs)
        seen = [part for run in runs for part in parts[run]]
        # A scan's own letters would pass for lines.
        scanned = set(self.in_scans)
        strikes = strikes_of(self._view, [run for run in seen if run not in scanned])
        return [part for run in seen for part in self._unstruck(run, strikes.get(run))]

    def _is_on_page(self, run: Run) -> bool:
        (left, top, right, bottom), (width, height) = run.bounds, self._view.size
        is_on_page = right > 0 and bottom > 0 and left < width and top < height
        self.left_out[CROPPED] += not is_on_page
        return is_on_page

    def _distinct(self, runs: list[Run]) -> list[Run]:
        """Some programs make bold type or a shadow by printing each word twice."""
        earlier: dict[tuple[str, int, int], list[Run]] = defaultdict(list)
        kept = []
        for run in runs:
            x, y = (int(each // 50) for each in run.bounds[:2])
            cells = itertools.product([run.text], (x - 1, x, x + 1), (y - 1, y, y + 1))
            near = (each for cell in cells for each in earlier.get(cell, ()))
            if first := next((e for e in near if overlap(run.bounds, e.bounds) > 0.6), None):
                self._copies.setdefault(first, []).append(run)
                self.left_out[REPEATED] += 1
            else:
                earlier[run.text, x, y].append(run)
                kept.append(run)
        return kept

    def _sharing_a_place(self, runs: list[Run]) -> dict[Run, list[Run]]:
        """Return the words that lie over or under others, with those others."""
        first = np.zeros(self.ink.shape, np.int32)
        shared = defaultdict[Run, list[Run]](list)
        for number, run in enumerate(runs, 1):
            place = self._view.cut(first, _body(run))
            tops = [runs[at - 1] for at in np.unique(place[place > 0])] if place.any() else []
            below = (each for top in tops for each in (top, *shared.get(top, [])[-MOST_DRAWINGS:]))
            for other in dict.fromkeys(below):
                if overlap(_body(run), _body(other), min) > 0.3:
                    shared[run].append(other)
                    shared[other].append(run)
            place[...] = number
        return shared

    def _own_ink(self, shared: dict[Run, list[Run]]) -> dict[Run, Pixels]:
        """Draw the page again without some words, of which no two share a place."""
        address = {run: address_of(self._layer.object_of(run.start)) for run in shared}
        rivals = defaultdict[int | None, set[int | None]](set)
        for run, others in shared.items():
            rivals[address[run]] |= {address[each] for each in others}
        ink, left = dict[Run, Pixels](), list(shared)
        for _ in range(MOST_DRAWINGS):
            chosen: set[int | None] = set()
            for run in left:
                chosen |= {address[run]} if chosen.isdisjoint(rivals[address[run]]) else set()
            if not (tried := [run for run in left if address[run] in chosen]):
                break
            copies = (each for run in tried for each in (run, *self._copies.get(run, ())))
            with without(self._layer.object_of(at) for e in copies for at in range(e.start, e.end)):
                ink |= dict.fromkeys(tried, difference(self._view.whole, self._view.pixels()))
            left = [run for run in left if run not in ink]
        return ink

    def _inked(self, run: Run, ink: Pixels) -> Iterator[Run]:
        """Yield the stretches of a word that leave ink. A word that is whole is its own stretch."""
        along = self._view.cut(ink, _body(run)).max(axis=1 - run.is_upright, initial=0) > FAINTEST
        gaps = np.diff(np.flatnonzero(np.concatenate([[True], along, [True]])))
        has_letters = run.height * self._view.scale > 1  # Those of a smaller word are one blur.
        is_on_edge = min(run.bounds) < 0 or run.bounds[2] > self._view.size[0]
        if (
            along.any() and gaps.max() < 0.7 * run.height * self._view.scale and not is_on_edge
        ) or (self._layer.is_drawn(run) and self._layer.may_lack_glyphs(run)):
            yield run
        elif has_letters and self._view.cut(ink, run.bounds).max(initial=0) > FAINTEST:
            yield from self._kept(
                run, [self._has_ink(run, at, ink) for at in range(run.start, run.end)]
            )

    def _has_ink(self, run: Run, at: int, ink: Pixels) -> bool | None:
        """A mark such as a comma is too small to judge, unless its word has nothing else."""
        if not self._layer.characters[at].isalnum():
            return None if re.search(r"[^\W_]", run.text) else True
        left, top, right, bottom = _body(self._layer.run(at, at + 1, run.angle))
        x, y = ((right - left) / 5, 0) if run.is_upright else (0, (bottom - top) / 5)
        inner = left + x, top + y, right - x, bottom - y
        # The thin letters of a pale word leave less ink than the rest, and covered ones leave none.
        return bool(self._view.cut(ink, inner).max(initial=0) > FAINTEST / 4)

    def _kept(self, run: Run, keeps: list[bool | None]) -> Iterator[Run]:
        """Yield the stretches of characters to keep. One that is None goes with the one before."""
        last = next((each for each in keeps if each is not None), True)
        filled = [last := last if each is None else each for each in keeps]
        at = run.start
        for is_kept, group in itertools.groupby(filled):
            start, at = at, at + len(list(group))
            if is_kept:
                yield run if all(filled) else self._layer.run(start, at, run.angle)

    def _stands_for_ink(self, run: Run, is_below_scan: bool) -> bool:
        """An OCR layer is invisible, or lies below its scan. The scan has letters there."""
        is_below = is_below_scan and any(
            overlap(run.bounds, each, min) > 0.9 for each in self._scans
        )
        if self._layer.is_drawn(run) and not is_below:
            return False
        if any(overlap(run.bounds, each, min) > 0.5 for each in self._scans):
            return has_marks(self._view, run.bounds)
        # Letters change all along their line, unlike a table's rules or a cell's edge.
        pixels = self._view.cut(self._view.backdrop, run.bounds)
        pixels = pixels.swapaxes(0, 1) if run.is_upright else pixels
        changes = difference(pixels[1:], pixels[:-1]).max(axis=1, initial=0) > FAINTEST
        return bool(changes.sum() > len(changes) / 4)

    def _unstruck(self, run: Run, line: Stretch | None) -> Iterator[Run]:
        if line is None:
            yield run
            return
        self.left_out[STRUCK] += 1
        sides = (
            self._layer.bounds(at)[1 - run.is_upright :: 2] for at in range(run.start, run.end)
        )
        crossed = [line[0] < (start + end) / 2 < line[1] for start, end in sides]
        self.struck += [part.bounds for part in self._kept(run, [*crossed])]
        yield from self._kept(run, [not each for each in crossed])


def has_marks(view: View, bounds: Bounds) -> bool:
    """Return whether a page without its text shows anything but one colour within some bounds."""
    pixels = view.cut(view.backdrop, bounds)
    return bool(pixels.size and difference(pixels, pixels[:1, :1]).max() > FAINTEST)


def _body(run: Run) -> Bounds:
    """Return a word's bounds without the room above and below, into which other lines may reach."""
    left, top, right, bottom = run.bounds
    inset = run.height / 4
    x, y = (0, inset) if run.is_upright else (inset, 0)
    return left + x, top + y, right - x, bottom - y
