"""Reads image files, and the pictures within other documents."""

import hashlib
import io
from collections.abc import Iterator

from PIL import Image

from mlxq_documents.pages import Page, Pages, Reader, Skipped, Unreadable
from mlxq_documents.pictures import frames_of, shown_pages

LEAST_SIDES = 14, 60
"""A picture holds no text if its sides have fewer pixels than these."""
NO_OCR = "it is a picture, and --ocr never is given"


def image_pages(data: bytes, read: Reader) -> Iterator[Page]:
    if read.options.vision:
        yield from shown_pages(data)
        return
    if read.options.ocr == "never":
        raise Unreadable(NO_OCR)
    from mlxq_documents.ocr import read_image

    digest = hashlib.sha256(data).hexdigest()
    for number, frame in enumerate(frames_of(data)):
        yield read.ocr(f"{digest} {number}", lambda frame=frame: read_image(frame))  # type: ignore[misc]


def picture_pages(name: str, data: bytes, read: Reader) -> Pages:
    try:
        with Image.open(io.BytesIO(data)) as file:
            if is_too_small(*file.size):
                return
        yield from (page for page in image_pages(data, read) if page.text or page.image)
    except Unreadable as cause:
        yield Skipped(f"{name}: {cause}")
    except (OSError, ValueError, SyntaxError):
        yield Skipped(f"{name}: it is damaged, or is a kind of picture that mlxq cannot read")


def is_too_small(width: float, height: float) -> bool:
    return min(width, height) < LEAST_SIDES[0] or max(width, height) < LEAST_SIDES[1]
