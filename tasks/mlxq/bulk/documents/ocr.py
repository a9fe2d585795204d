"""Reads scans and photos with RapidOCR, whose models come in its package."""

import functools
import io
import math
import os
import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np
import pi_heif
from PIL import Image, ImageOps, ImageSequence

from mlxq.bulk.documents.layout import Box, in_reading_order
from mlxq.bulk.documents.pages import MAX_PIXELS, Page, Pages, Unreadable, require_few_pages

LONG_SIDE = 2000
"""A page is read at up to this many pixels along its long side."""
LEAST_PICTURE = 200
"""A picture within a document is taken for a logo if a side of it has fewer pixels."""
_SURE = 0.85

Image.MAX_IMAGE_PIXELS = None  # `image_pages` has a limit of its own.
pi_heif.register_heif_opener()


def image_pages(data: bytes) -> Pages:
    with Image.open(io.BytesIO(data)) as file:
        # Of the formats with several frames, only TIFF holds pages.
        frames = ImageSequence.Iterator(file) if file.format == "TIFF" else [file]
        require_few_pages(getattr(file, "n_frames", 1) if file.format == "TIFF" else 1)
        for frame in frames:
            if frame.width * frame.height > MAX_PIXELS:
                raise Unreadable(f"it has more than the limit of {MAX_PIXELS:,} pixels")
            yield read_image(ImageOps.exif_transpose(frame))


def picture_pages(pictures: Iterable[bytes]) -> Pages:
    """Read the pictures of a document that has no text, such as a scan that was pasted into it."""
    for data in pictures:
        if not is_ornament(data):
            yield from image_pages(data)


def is_ornament(data: bytes, if_unreadable: bool = True) -> bool:
    try:
        with Image.open(io.BytesIO(data)) as file:
            return min(file.size) < LEAST_PICTURE or file.format == "WMF"
    except OSError:
        return if_unreadable


def read_image(image: Image.Image) -> Page:
    image = _on_paper(image)
    found = _lines(image)
    tall = sum(math.dist(a, d) > 1.5 * math.dist(a, b) for _, _, (a, b, _, d) in found)
    if tall > len(found) / 2:  # The page lies on its side.
        found = _lines(image := image.rotate(90, expand=True))
    if found and statistics.fmean(score for _, score, _ in found) < _SURE:
        turned = _lines(upside_down := image.rotate(180))
        if _weight(turned) > _weight(found):
            found, image = turned, upside_down
    found, angle = [line for line in found if line[1] >= 0.5 and line[0].strip()], _skew(image)
    boxes = [Box.around(text.strip(), corners, angle) for text, _, corners in found]
    return Page(in_reading_order(boxes), is_from_ocr=True)


def _on_paper(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip sixteen bits, and not scale them.
        image = image.convert("I").point(lambda level: level / 256)
    image = image.convert("RGBA")
    # A till roll is long and narrow, and its letters must stay legible.
    scale = min(1, LONG_SIDE / math.sqrt(1.4 * image.width * image.height))
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def _skew(image: Image.Image) -> float:
    """Return the angle of a scan's lines, at which the strokes of its letters line up best."""
    levels = np.asarray(image.convert("L"), np.int16)
    ys, xs = np.nonzero(np.abs(levels[:, 2:] - levels[:, :-2]) > 48)
    ys, xs = ys[:: 1 + len(ys) // 30_000], xs[:: 1 + len(xs) // 30_000]

    def sharpness(angle: float) -> int:
        heights = (ys * math.cos(angle) - xs * math.sin(angle) + image.width) // 2
        return int(np.square(np.bincount(heights.astype(int))).sum())

    return max((math.radians(n / 4) for n in sorted(range(-40, 41), key=abs)), key=sharpness)


def _lines(image: Image.Image) -> list[tuple[str, float, list[Any]]]:
    """Return each line's text, its score and its corners, clockwise from the top left."""
    found = _engine()(image, use_cls=False, text_score=0.0)
    if not getattr(found, "txts", None):
        return []
    return list(zip(found.txts, found.scores, found.boxes.tolist(), strict=True))


def _weight(lines: list[tuple[str, float, list[Any]]]) -> int:
    return sum(len(text) for text, score, _ in lines if score >= _SURE)


@functools.cache
def _engine() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from rapidocr import RapidOCR

    threads = min(3, os.cpu_count() or 1)
    return RapidOCR(
        params={
            "Global.log_level": "critical",
            "Global.max_side_len": 4 * LONG_SIDE,
            "EngineConfig.onnxruntime.intra_op_num_threads": threads,
        }
    )
