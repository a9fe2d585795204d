"""Where a prompt's images are, and what each step needs to know about them."""

import bisect
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


@dataclass(eq=False)
class EncodedImage:
    """What the vision tower has made of one image. Every job that shows the image shares it."""

    serial: int
    """No other image gets this number, from 1 up, for as long as the process lives."""
    text: str
    """The special tokens that replace the image's placeholder in a prompt."""
    features: Floats  # [image tokens, dim]
    offsets: Integers | None  # [image tokens, 3]
    """If positions have three axes, how far each token is from the image's start along each."""


@dataclass(frozen=True)
class ChunkImages:
    """How one chunk differs from plain text. Rows count from the chunk's start."""

    rows: Integers
    features: Floats
    """The embedding of each row that is an image's token."""
    positions: Integers | None  # [tokens], or [tokens, 3] if any token is an image's
    blocks: list[tuple[int, int]]
    """The start and the stop of each run of rows that also attend to the later ones among them."""


class PromptImages:
    def __init__(
        self, tokens: list[int], images: list[EncodedImage], image_token: int, looks_ahead: bool
    ) -> None:
        """With `looks_ahead`, the tokens of one image all attend to each other."""
        places = np.flatnonzero(np.array(tokens) == image_token)
        counts = [len(image.features) for image in images]
        if len(places) != sum(counts):
            raise ValueError("the prompt has other image tokens than those of its images")
        self._images = list(zip(images, np.split(places, np.cumsum(counts)[:-1]), strict=True))
        runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1) if looks_ahead else []
        self._blocks = [(int(run[0]), int(run[-1]) + 1) for run in runs]

    def identified(self, tokens: list[int]) -> list[int]:
        """Return the tokens for a prefix's key. Without this, all images would look alike there."""
        marked = np.array(tokens)
        for image, places in self._images:
            marked[places] = -image.serial
        return list(marked.tolist())

    def block_around(self, position: int) -> tuple[int, int] | None:
        """Return the run of tokens that a chunk would cut in two if it stopped at this position."""
        at = bisect.bisect_left(self._blocks, (position,)) - 1
        return self._blocks[at] if at >= 0 and position < self._blocks[at][1] else None

    def of_chunk(self, start: int, count: int) -> ChunkImages | None:
        last_image, last_places = self._images[-1]
        if start > last_places[-1] and last_image.offsets is None:
            return None
        rows, features, stop = [], [], start + count
        for image, places in self._images:
            first, last = np.searchsorted(places, [start, stop])
            rows.append(places[first:last] - start)
            features.append(image.features[first:last])
        own = np.concatenate(rows)
        positions = self._positions(start, stop, has_images=bool(len(own)))
        if positions is None and not len(own):
            return None
        cut = ((max(first, start) - start, min(last, stop) - start) for first, last in self._blocks)
        blocks = [(first, last) for first, last in cut if last - first > 1]
        return ChunkImages(own, np.concatenate(features), positions, blocks)

    def _positions(self, start: int, stop: int, has_images: bool) -> Integers | None:
        """An image takes as many positions as its longest side has tokens, and text follows it."""
        places, saved = np.arange(start, stop), 0
        positions = np.repeat(places[:, None], 3, axis=1)
        for image, own in self._images:
            if image.offsets is None:
                return None
            within = (own[0] <= places) & (places <= own[-1])
            positions[within] = own[0] - saved + image.offsets[places[within] - own[0]]
            fewer = len(own) - int(image.offsets.max()) - 1
            positions[places > own[-1]] -= fewer
            saved += fewer
        return positions if has_images else positions[:, 0]
