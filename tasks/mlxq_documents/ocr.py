"""Reads scans and photos with RapidOCR, whose models come in its package."""

import functools
import math
import os
import statistics
from typing import Any

import numpy as np
from PIL import Image

from mlxq.images import on_white
from mlxq_documents.layout import Box, in_reading_order
from mlxq_documents.pages import Page

LONG_SIDE = 2000
"""A page is read at up to this many pixels along its long side."""
_SURE = 0.85


def read_image(image: Image.Image) -> Page:
    image = on_white(image, LONG_SIDE**2 / 1.4)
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
