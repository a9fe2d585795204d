"""Reads one page: the words that a reader sees, and the text in its pictures."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator

from mlxq_documents.layout.boxes import Bounds, Box, Point, corners_of, joined, overlap, word_of
from mlxq_documents.layout.lines import in_reading_order, is_right_to_left
from mlxq_documents.layout.tables import Columns
from mlxq_documents.pages import Page, Reader
from mlxq_documents.pdf import pictures
from mlxq_documents.pdf.text_layer import GARBLED, Run, TextLayer
from mlxq_documents.pdf.ticks import UNCLEAR, drawn_ticks
from mlxq_documents.pdf.view import View
from mlxq_documents.pdf.visibility import STRUCK, Visibility, has_marks

NOT_READ = "a picture that was not read, since --ocr never is given"
MISSED = "words that the page shows and OCR did not read"
NO_TICKS = "tick boxes, which OCR does not read"
WATERMARK = 2.5, 110
"""A watermark is this many times as high as the usual word, and crosses others or is this faint."""


class PageReading:
    def __init__(self, view: View, read: Reader, columns: Columns) -> None:
        self._view, self._read, self._columns = view, read, columns
        self.left_out: list[str] = []

    def page(self, ticks: list[tuple[str, Bounds]]) -> Page:
        """`ticks` are the marks for a form's boxes, which are only drawings on the page."""
        view, ocr = self._view, self._read.options.ocr
        layer, found = TextLayer(view), pictures.pictures_of(view)
        characters = "".join(layer.characters.split())
        is_garbled = len(GARBLED.findall(characters)) > len(characters) / 4
        scans = [each.bounds for each in found if overlap(each.bounds, (0, 0, *view.size)) > 0.3]
        visibility = Visibility(view, layer, scans)
        if ocr == "always" or (is_garbled and ocr != "never"):
            return self._despite_layer(visibility, ticks)
        runs = [] if is_garbled else visibility.seen()
        self.left_out += [cause for cause, count in visibility.left_out.items() if count]
        self.left_out += ["text in a font that hides its characters"] * is_garbled
        if not runs:
            is_blank = not has_marks(view, (0, 0, *view.size))
            return Page("") if is_blank else self._by_ocr(visibility.struck)
        self.left_out += ["a symbol that has no character"] * any(
            GARBLED.search(r.text) for r in runs
        )
        runs = [run._replace(text=text) for run in runs if (text := GARBLED.sub("", run.text))]
        main, *others = _by_direction(runs, self._watermarks(runs, visibility)) or [[]]
        angle = _angle(main)
        drawn, is_unclear = drawn_ticks(view, runs, [bounds for _, bounds in ticks])
        self.left_out += [UNCLEAR] * is_unclear
        boxes = self._boxes(main) + [self._box(Run(0, 0, *tick, angle), angle) for tick in ticks]
        for tick in drawn:
            _add_to_label(self._box(Run(0, 0, *tick, angle), angle), boxes)
        for picture in pictures.worth_reading(view, found, runs, visibility.in_scans):
            boxes += self._of_picture(picture, runs, angle)
        pages = [in_reading_order(boxes, self._columns)]
        return joined(pages + [in_reading_order(self._boxes(each)) for each in others], "\n\n")

    def _despite_layer(self, visibility: Visibility, ticks: list[tuple[str, Bounds]]) -> Page:
        """A text layer with wrong letters still tells where words stand, and which are struck."""
        runs = visibility.seen()
        page = self._by_ocr(visibility.struck)
        self.left_out += [STRUCK] * bool(visibility.struck)
        self.left_out += [MISSED] * _misses_words(page, runs, self._view.size)
        self.left_out += [NO_TICKS] * bool(ticks or any(drawn_ticks(self._view, runs, [])))
        return page

    def _by_ocr(self, struck: list[Bounds]) -> Page:
        if self._read.options.ocr == "never":
            self.left_out.append(NOT_READ)
            return Page("")
        scan, place, _ = pictures.read_page(self._view, self._read, struck)
        self.left_out += [scan.left_out] if scan.left_out else []
        page = in_reading_order(scan.boxes(place, self._view.size), self._columns)
        return page._replace(is_from_ocr=True)

    def _of_picture(self, picture: pictures.Picture, runs: list[Run], angle: float) -> list[Box]:
        """A picture with text typed on it is a form, and joins that text. Any other is a block."""
        if self._read.options.ocr == "never":
            self.left_out.append(NOT_READ)
            return []
        view, turn = self._view, math.radians(angle)
        scan, place, bounds = found = pictures.read_picture(view, picture, self._read)
        self.left_out += [f"in a picture, {scan.left_out}"] if scan.left_out else []
        if not (lines := list(pictures.visible_lines(view, found, runs))):
            return []
        (x0, y0), (x1, y1), *_ = found.corners(lines[0])
        is_parallel = math.cos(math.atan2(y1 - y0, x1 - x0) - turn) > 0.95
        is_form = (
            sum(overlap(run.bounds, bounds, min) > 0.9 for run in runs) > 0
            and abs(scan.skew) < 0.01
        )
        if is_parallel and (is_form or len(lines) == 1):
            return [
                Box.around(scan.page_of(each, place, view.size), found.corners(each), turn)
                for each in lines
            ]
        text = in_reading_order(scan.boxes(place, view.size, lines))
        box = Box.around(text, corners_of(bounds), turn)
        return [box._replace(bottom=box.top + 1, stands_alone=True)]

    def _watermarks(self, runs: list[Run], visibility: Visibility) -> set[Run]:
        usual = statistics.median(run.height for run in runs) if runs else 0
        large = [run for run in runs if run.height > WATERMARK[0] * usual]
        return {
            run
            for run in large[:50]
            if (
                0 < self._view.cut(visibility.ink, run.bounds).max(initial=0) < WATERMARK[1]
                and not any(map(str.isdigit, run.text))
            )
            or any(
                overlap(run.bounds, e.bounds, min) > 0.5 and e.height < run.height / 2 for e in runs
            )
        }

    def _boxes(self, runs: list[Run]) -> list[Box]:
        """Return the stretches of words that stand close together on a line."""
        angle = _angle(runs)
        groups: list[list[Box]] = []
        boxes = [self._box(run, angle) for run in runs]
        justified = set(_justified(boxes))
        for at, box in enumerate(boxes):
            last = groups[-1][-1] if groups else None
            if at in justified or (
                last
                and last.is_level_with(box)
                and -box.height < last.gap_to(box) < 0.7 * box.height
            ):
                groups[-1].append(box)
            else:
                groups.append([box])
        return list(map(_merged, groups))

    def _box(self, run: Run, angle: float) -> Box:
        page = Page(run.text, words=[word_of(run.text, 0, run.bounds, self._view.size)])
        return Box.around(page, corners_of(run.bounds), math.radians(angle))


def _misses_words(page: Page, runs: list[Run], size: Point) -> bool:
    """Return whether OCR's text lacks a word of the layer, and has little in its place."""
    text = "".join(filter(str.isalnum, page.text.casefold()))
    for run in runs:
        letters = "".join(filter(str.isalnum, run.text.casefold()))
        if len(letters) > 2 and letters not in text:
            place = word_of("", 0, run.bounds, size)[2:6]
            there = (word for word in page.words if overlap(place, word[2:6], min) > 0.4)
            if sum(word.end - word.start for word in there) < 0.6 * len(letters):
                return True
    return False


def _add_to_label(tick: Box, boxes: list[Box]) -> None:
    """A tick that stood by itself would count as a column of a table."""
    for at, box in enumerate(boxes):
        is_next = box.is_level_with(tick) and 0 < box.left - tick.right < tick.height
        if is_next and not is_right_to_left(box.text):
            boxes[at] = box._replace(page=joined([tick.page, box.page], " "), left=tick.left)
            return
    boxes.append(tick)


def _justified(words: list[Box]) -> Iterator[int]:
    """Yield the place of each word that follows a stretched space.

    The spaces of a justified line may be as wide as a table's gaps, but they are all alike.
    """
    gaps = [
        word.left - before.right if before.is_level_with(word) else 0
        for before, word in itertools.pairwise(words)
    ]
    for at in range(len(gaps) - 2):
        (narrow, _, wide), height = sorted(gaps[at : at + 3]), words[at].height
        if 0.6 * height < narrow < 3 * height and wide - narrow < height / 20:
            texts = [each.text for each in words[at : at + 4]]
            if sum(text.islower() and text[:2].isalpha() for text in texts) > 1:
                yield from range(at + 1, at + 4)


def _merged(words: list[Box]) -> Box:
    """The longest word gives the height, since the first may be an initial that spans lines."""
    parts = [words[0].page]
    for before, word in itertools.pairwise(words):
        parts += [word.page] if _runs_on(before, word) else [Page(" "), word.page]
    left, right = min(each.left for each in words), max(each.right for each in words)
    longest = max(words, key=lambda each: len(each.text))
    return longest._replace(page=joined(parts, ""), left=left, right=right)


def _runs_on(before: Box, word: Box) -> bool:
    """PDFium may part the letters of a word if each is drawn by itself."""
    steps = word.left - before.right, word.top - before.top, word.bottom - before.bottom
    return max(map(abs, steps)) < word.height / 50


def _angle(runs: list[Run]) -> float:
    return statistics.median((run.angle + 45) % 360 - 45 for run in runs) if runs else 0


def _by_direction(runs: list[Run], watermarks: set[Run]) -> list[list[Run]]:
    """The page's own direction comes first, and then any other, such as a note in the margin."""
    groups = defaultdict(list)
    for run in runs:
        is_square = abs((run.angle + 45) % 90 - 45) < 8
        step = 90 if is_square else 5
        groups[run in watermarks, round(run.angle / step) * step % 360].append(run)
    return [
        groups[key]
        for key in sorted(groups, key=lambda key: (key[0], key[1] % 90 > 0, -len(groups[key])))
    ]
