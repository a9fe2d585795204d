"""Reads scans and photos with RapidOCR, whose models come in its package."""

import functools
import math
import os
import statistics
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mlxq.images import on_white
from mlxq_documents.layout.boxes import Point
from mlxq_documents.recognized import Line, Scan, Spot

LONG_SIDE = 2000
"""A page is read at up to this many pixels along its long side."""
LEAST_SIDE = 736
_SURE = 0.85


def recognize(image: Image.Image) -> Scan:
    image, turns = on_white(image, LONG_SIDE**2 / 1.4), 0
    if (zoom := min(3, LEAST_SIDE / min(image.size), LONG_SIDE / max(image.size))) > 1:
        image = image.resize((round(image.width * zoom), round(image.height * zoom)))
    found = _lines(image)
    tall = sum(math.dist(a, d) > 1.5 * math.dist(a, b) for a, b, _, d in (e.corners for e in found))
    if tall > len(found) / 2:  # The page lies on its side.
        found, turns = _lines(image := image.rotate(90, expand=True)), 1
    if found and statistics.fmean(line.confidence for line in found) < _SURE:
        turned = _lines(upside_down := image.rotate(180))
        if _weight(turned) > _weight(found):
            found, image, turns = turned, upside_down, turns + 2
    return Scan(lines=found, size=image.size, turns=turns, skew=_skew(image) if found else 0)


def _skew(image: Image.Image) -> float:
    """Return the angle of a scan's lines, at which the strokes of its letters line up best."""
    levels = np.asarray(image.convert("L"), np.int16)
    ys, xs = np.nonzero(np.abs(levels[:, 2:] - levels[:, :-2]) > 48)
    ys, xs = ys[:: 1 + len(ys) // 30_000], xs[:: 1 + len(xs) // 30_000]

    def sharpness(angle: float) -> int:
        heights = (ys * math.cos(angle) - xs * math.sin(angle) + image.width) // 2
        return int(np.square(np.bincount(heights.astype(int))).sum())

    return max((math.radians(n / 4) for n in sorted(range(-40, 41), key=abs)), key=sharpness)


def _lines(image: Image.Image) -> list[Line]:
    found = _engine()(image, use_cls=False, text_score=0.0, return_word_box=True)
    if not getattr(found, "txts", None):
        return []
    gray, lines = image.convert("L"), []
    for text, score, corners, words in zip(
        found.txts, found.scores, found.boxes.tolist(), found.word_results, strict=False
    ):
        spots = [Spot(text=word, confidence=sure, corners=at) for word, sure, at in words if at]
        marks = _marks(gray, corners)
        lines.append(
            Line(text=text.strip(), confidence=score, corners=corners, words=spots, marks=marks)
        )
    return lines


def _marks(gray: Image.Image, corners: list[Point]) -> int:
    """Count the letters in a line by the gaps between them. Dots are too low to count."""
    a, b, c, d = corners
    size = max(1, round(math.dist(a, b))), max(4, round(math.dist(a, d)))
    levels = np.asarray(gray.transform(size, Image.Transform.QUAD, (*a, *d, *c, *b)), np.int16)
    contrast = np.abs(levels - np.median(levels))[size[1] // 8 : -(size[1] // 8) or None]
    ink = contrast > contrast.max() / 3
    edges = np.flatnonzero(np.diff(ink.any(axis=0), prepend=False, append=False)).reshape(-1, 2)
    return sum(int(ink[:, start:end].any(axis=1).sum() > size[1] / 4) for start, end in edges)


def _without_overlaps(boxes: NDArray[Any]) -> tuple[NDArray[Any], list[int]]:
    """Join the boxes on a line that share a letter, which would be read twice.

    `boxes` is [box, corner, x or y]. This also returns the place that each new box had in it.
    """
    boxes, is_kept = boxes.copy(), np.ones(len(boxes), bool)
    for at in np.argsort(-boxes[:, 0, 0]):
        (left, _), (right, top), (_, bottom), _ = boxes[at]
        height, lefts = bottom - top, boxes[:, 0, 0]
        is_level = np.abs(boxes[:, [0, 3], 1] - (top, bottom)).max(axis=1) < height / 3
        reaches = (lefts > left) & (lefts < right - height / 2) & (boxes[:, 1, 0] > right)
        for other in np.flatnonzero(is_kept & is_level & reaches)[:1]:
            boxes[at, 1:3], is_kept[other] = boxes[other, 1:3], False
    return boxes[is_kept], np.flatnonzero(is_kept).tolist()


def _weight(lines: list[Line]) -> int:
    return sum(len(line.text) for line in lines if line.confidence >= _SURE)


@functools.cache
def _engine() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from rapidocr import RapidOCR

    class Engine(RapidOCR):  # type: ignore[misc]
        def detect_and_crop(self, image: Any, record: Any) -> Any:
            _, found = super().detect_and_crop(image, record)
            found.boxes, kept = _without_overlaps(found.boxes)
            found.scores = [found.scores[at] for at in kept]
            return self.crop_text_regions(image, found.boxes), found

    threads = min(3, os.cpu_count() or 1)
    return Engine(
        params={
            "Global.log_level": "critical",
            "Global.max_side_len": 4 * LONG_SIDE,
            # By default it enlarges a strip such as a letterhead many times over.
            "Det.limit_side_len": 32,
            "Det.max_candidates": 100_000,
            # A tight box cuts the edges off letters, and a padded batch loses spaces.
            "Det.unclip_ratio": 2.0,
            "Rec.rec_batch_num": 1,
            "EngineConfig.onnxruntime.intra_op_num_threads": threads,
        }
    )
