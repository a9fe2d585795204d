"""Opens scans and photos, for OCR or for a model that sees the pages themselves."""

import io
from collections.abc import Iterator

import pi_heif
from PIL import Image, ImageSequence

from mlxq.images import SHOWN_PIXELS, as_seen, on_white, url_of
from mlxq_documents.pages import MAX_PIXELS, Page, Unreadable, require_few_pages

KEPT_BYTES = 1 << 20
"""A PNG or a JPEG of up to this size goes to the model as it is."""

Image.MAX_IMAGE_PIXELS = None  # `frames_of` has a limit of its own.
pi_heif.register_heif_opener()


def frames_of(data: bytes) -> Iterator[Image.Image]:
    """Yield each page of an image file, turned as its camera says."""
    with Image.open(io.BytesIO(data)) as file:
        # Of the formats with several frames, only TIFF holds pages.
        frames = ImageSequence.Iterator(file) if file.format == "TIFF" else [file]
        require_few_pages(getattr(file, "n_frames", 1) if file.format == "TIFF" else 1)
        for frame in frames:
            if frame.width * frame.height > MAX_PIXELS:
                raise Unreadable(f"it has more than the limit of {MAX_PIXELS:,} pixels")
            yield as_seen(frame)


def shown_pages(data: bytes) -> Iterator[Page]:
    is_kept = len(data) <= KEPT_BYTES and data.startswith((b"\x89PNG", b"\xff\xd8"))
    for frame in frames_of(data):
        fits = frame.width * frame.height <= SHOWN_PIXELS["auto"]
        yield Page("", image=url_of(data)) if is_kept and fits else shown(frame)


def shown(image: Image.Image) -> Page:
    on_white(image, SHOWN_PIXELS["auto"]).save(file := io.BytesIO(), "JPEG", quality=90)
    return Page("", image=url_of(file.getvalue()))
