"""Finds the pictures on a page of text, and has OCR read them."""

import functools
import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from PIL import Image, ImageStat
from pypdfium2 import raw

from mlxq_documents.layout.boxes import Bounds, Point, bounds_of, corners_of, overlap
from mlxq_documents.pages import MAX_PIXELS, Reader
from mlxq_documents.pdf.text_layer import Run
from mlxq_documents.pdf.view import View
from mlxq_documents.pdf.visibility import has_marks
from mlxq_documents.recognized import Line, Placing, Scan
from mlxq_documents.scans import is_too_small, scaled, scan_of

OCR_PIXELS = 2_860_000
LEAST_POINTS = 6, 20
"""A picture that is shown smaller than this holds no text that a reader could make out."""
MOST_PICTURES = 6
"""A page with more is read as one picture, since it may be a scan that was cut into strips."""
OUTLINES = 300, 200
"""With more drawings than the first, and fewer characters than the second, text may be outlines."""


class Picture(NamedTuple):
    bounds: Bounds
    item: Any = None
    """Its object, or None if it is all that the page shows besides its text."""


class Found(NamedTuple):
    scan: Scan
    place: Placing
    bounds: Bounds

    def corners(self, line: Line) -> list[Point]:
        return [self.place(*self.scan.point(*corner)) for corner in line.corners]


def pictures_of(view: View) -> list[Picture]:
    """Return the pictures that are at least partly on the page."""
    items = view.objects.get(raw.FPDF_PAGEOBJ_IMAGE, ())
    shown = (
        Picture(
            bounds_of(view.point_within(item, *at) for at in corners_of(item.get_bounds())), item
        )
        for item in items
    )
    return [each for each in shown if overlap(each.bounds, (0, 0, *view.size))]


def worth_reading(
    view: View, pictures: list[Picture], runs: list[Run], in_scans: list[Run]
) -> list[Picture]:
    """Return the pictures that may hold text, and that have no OCR layer of their own."""
    bare = [
        each
        for each in pictures
        if sum(overlap(run.bounds, each.bounds, min) > 0.5 for run in in_scans[:500])
        < min(3, len(in_scans) or 1)
    ]
    large = [each for each in bare if _is_large(each) and has_marks(view, each.bounds)]
    is_outlined = len(view.objects.get(raw.FPDF_PAGEOBJ_PATH, ())) > OUTLINES[0]
    is_outlined &= sum(len(run.text) for run in runs) < OUTLINES[1]
    covered = sum(overlap(each.bounds, (0, 0, *view.size)) for each in bare)
    is_mosaic = len(large) > MOST_PICTURES or (len(bare) > 1 and covered > 0.7)
    return [Picture((0, 0, *view.size))] if is_outlined or is_mosaic else large


def read_page(view: View, read: Reader, erased: Iterable[Bounds] = ()) -> Found:
    """Read the page as it is drawn now, with some places painted in the colour of their paper."""
    image = view.image(OCR_PIXELS)
    for bounds in erased:
        left, top, right, bottom = (round(each * image.width / view.size[0]) for each in bounds)
        if (place := image.crop(box := (left, top, right + 1, bottom + 1))).getbbox():
            image.paste(tuple(ImageStat.Stat(place).median), box)
    scan = scan_of(hashlib.sha256(image.tobytes()).hexdigest(), lambda: image, read)
    return Found(scan, functools.partial(scaled, view.size), (0, 0, *view.size))


def read_picture(view: View, picture: Picture, read: Reader) -> Found:
    if (item := picture.item) is None or math.prod(item.get_px_size()) > MAX_PIXELS / 8:
        with view.without_text():
            return read_page(view, read)
    left, low, right, high = item.get_bounds()

    def place(x: float, y: float) -> Point:
        return view.point_within(item, left + x * (right - left), high - y * (high - low))

    def image() -> Image.Image:
        rendered: Image.Image = item.get_bitmap(render=True).to_pil()
        return rendered

    # The same data may be drawn turned or mirrored, and PDFium's bitmap then is too.
    steps = item.get_matrix().get()[:4]
    turn = [round(each / max(map(abs, steps)), 1) for each in steps]
    digest = hashlib.sha256(bytes(item.get_data()) + repr(turn).encode()).hexdigest()
    return Found(scan_of(digest, image, read), place, picture.bounds)


def visible_lines(view: View, found: Found, runs: list[Run]) -> Iterator[Line]:
    """Yield the lines that are neither cropped nor covered, and that the text layer lacks."""
    near = [run for run in runs if overlap(run.bounds, found.bounds)]
    for line in found.scan.read:
        bounds = bounds_of(found.corners(line))
        shared = sum(overlap(run.bounds, bounds) for run in near)
        if shared < 0.3 and has_marks(view, _middle(bounds)):
            yield line


def _middle(bounds: Bounds) -> Bounds:
    left, top, right, bottom = bounds
    inset = min(right - left, bottom - top) / 4
    return left + inset, top + inset, right - inset, bottom - inset


def _is_large(picture: Picture) -> bool:
    left, top, right, bottom = picture.bounds
    small, large = sorted((right - left, bottom - top))
    is_shown = small >= LEAST_POINTS[0] and large >= LEAST_POINTS[1]
    return is_shown and not is_too_small(*picture.item.get_px_size())
