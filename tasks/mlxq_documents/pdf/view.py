"""A PDF's page as a viewer shows it: turned, cropped, and with its annotations drawn."""

import contextlib
import ctypes
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pypdfium2 import raw

from mlxq_documents.layout.boxes import Bounds, Point, bounds_of

PIXELS = 900_000, 9_000_000
"""What is visible is judged on a picture with so many pixels, and more if the text is small."""
LETTER_PIXELS = 5
"""The picture grows until nine in ten pieces of text are this high."""
_FINE = 1 << 20

Pixels = NDArray[np.uint8]


class View:
    """Its points count from the top left corner of the page as it is shown."""

    def __init__(self, page: Any) -> None:
        self.page = page
        self.size: Point = page.get_size()
        origin, across, up = (self._shown(x, y) for x, y in ((0, 0), (100, 0), (0, 100)))
        steps = [
            round((end - start) / 100, 3)
            for to in (across, up)
            for start, end in zip(origin, to, strict=True)
        ]
        self._matrix = *steps, *origin

    @functools.cached_property
    def scale(self) -> float:
        """The pixels to a point. A plan or a poster may have type as small as a letter's."""
        least, most = ((each / max(1, self.size[0] * self.size[1])) ** 0.5 for each in PIXELS)
        if least < 1:
            texts = (item.get_bounds() for item in self.objects.get(raw.FPDF_PAGEOBJ_TEXT, ()))
            sides = (min(right - left, high - low) for left, low, right, high in texts)
            if heights := sorted(filter(None, sides)):
                least = max(least, min(most, LETTER_PIXELS / heights[len(heights) // 10]))
        return float(min(least, 8000 / max(self.size)))

    def point(self, x: float, y: float) -> Point:
        a, b, c, d, e, f = self._matrix
        return a * x + c * y + e, b * x + d * y + f

    def bounds(self, left: float, low: float, right: float, high: float) -> Bounds:
        return bounds_of([self.point(left, low), self.point(right, high)])

    def point_within(self, item: Any, x: float, y: float) -> Point:
        """Return where a point is shown that counts in the form which holds an object."""
        while (item := item.container) is not None:
            x, y = item.get_matrix().on_point(x, y)
        return self.point(x, y)

    @functools.cached_property
    def objects(self) -> dict[int, list[Any]]:
        """The page's objects by their type, with those that its forms hold."""
        found: dict[int, list[Any]] = {}
        for item in self.page.get_objects(max_depth=64):
            found.setdefault(item.type, []).append(item)
        return found

    @functools.cached_property
    def whole(self) -> Pixels:
        """[rows, columns, 3]"""
        return self.pixels()

    @functools.cached_property
    def backdrop(self) -> Pixels:
        """The page with none of its text."""
        with self.without_text():
            return self.pixels()

    def pixels(self) -> Pixels:
        pixels: Pixels = self._drawn(self.scale).to_numpy()
        return pixels[..., :3]

    def image(self, pixels: float) -> Image.Image:
        width, height = self.size
        scale = min((pixels / (width * height)) ** 0.5, 8000 / max(width, height))
        image: Image.Image = self._drawn(scale).to_pil()
        return image

    def cut(self, pixels: NDArray[Any], bounds: Bounds) -> NDArray[Any]:
        """Return the part of a picture of the page that lies within some bounds."""
        left, top, right, bottom = (max(0, round(each * self.scale)) for each in bounds)
        return pixels[
            top : max(bottom, top + (bounds[3] > 0)), left : max(right, left + (bounds[2] > 0))
        ]

    def without_text(self) -> contextlib.AbstractContextManager[None]:
        return without(item.raw for item in self.objects.get(raw.FPDF_PAGEOBJ_TEXT, ()))

    def _drawn(self, scale: float) -> Any:
        """Annotations are part of the page by now, except for links, whose frames are no lines."""
        return self.page.render(scale=scale, may_draw_forms=False, draw_annots=False)

    def _shown(self, x: float, y: float) -> Point:
        across, down = ctypes.c_int(), ctypes.c_int()
        raw.FPDF_PageToDevice(self.page, 0, 0, _FINE, _FINE, 0, x, y, across, down)
        return across.value / _FINE * self.size[0], down.value / _FINE * self.size[1]


@contextlib.contextmanager
def without(objects: Iterable[Any]) -> Iterator[None]:
    """Within the block, these objects are not drawn."""
    hidden = list(objects)
    for item in hidden:
        raw.FPDFPageObj_SetIsActive(item, False)
    try:
        yield
    finally:
        for item in hidden:
            raw.FPDFPageObj_SetIsActive(item, True)


def difference(one: Pixels, other: Pixels) -> Pixels:
    """Return, for each pixel, how far apart two pictures are in the colour that differs most."""
    apart = np.maximum(one, other) - np.minimum(one, other)
    most: Pixels = np.maximum(np.maximum(apart[..., 0], apart[..., 1]), apart[..., 2])
    return most
