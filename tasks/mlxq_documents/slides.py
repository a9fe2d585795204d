"""Reads slides with python-pptx."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

from mlxq_documents.pages import Page, Pages, Reader, require_few_pages, table_text


def slide_pages(data: bytes, read: Reader) -> Pages:
    from pptx import Presentation

    slides = Presentation(io.BytesIO(data)).slides
    require_few_pages(len(slides))
    for slide in slides:
        shapes = list(_shapes(slide.shapes))
        texts = list(filter(None, map(_shape_text, shapes)))
        scans: list[Any] = []
        if not texts:
            found = (page for data in _pictures(shapes) for page in read.picture("a picture", data))
            scans = [page for page in found if isinstance(page, Page)]
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
            texts.append(notes.text)
        text = "\n\n".join(filter(None, [*(scan.text for scan in scans), *texts]))
        yield Page(text.replace("\v", "\n"), is_from_ocr=bool(scans))


def _pictures(shapes: list[Any]) -> Iterator[bytes]:
    for shape in shapes:
        with contextlib.suppress(AttributeError, ValueError):  # It is no picture, or only a link.
            yield shape.image.blob


def _shapes(shapes: Any) -> Iterator[Any]:
    for shape in sorted(shapes, key=lambda each: (each.top or 0, each.left or 0)):
        yield from _shapes(shape.shapes) if hasattr(shape, "shapes") else [shape]


def _shape_text(shape: Any) -> str:
    if getattr(shape, "has_table", False):
        return table_text([cell.text for cell in row.cells] for row in shape.table.rows)
    return str(shape.text_frame.text).strip() if shape.has_text_frame else ""
