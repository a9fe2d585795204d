"""Reads a file with a stand-in for OCR, which gives the size of each picture."""

import io

from PIL import Image

from mlxq_documents.pages import Page, Skipped
from mlxq_documents.reading import Reading
from tests import documents as make


class _Reading(Reading):
    def picture(self, name, data):
        yield Page("picture {}x{}".format(*Image.open(io.BytesIO(data)).size), is_from_ocr=True)


def picture(width):
    return make.image(Image.new("RGB", (width, 50), "white"))


def pages(name, data):
    found = list(_Reading().file(name, data.encode() if isinstance(data, str) else data))
    notes = [each.note for each in found if isinstance(each, Skipped)]
    return [each for each in found if isinstance(each, Page)], notes


def read(name, data):
    """Return a file's lines that are not empty, and its notes."""
    found, notes = pages(name, data)
    return [line for page in found for line in page.text.splitlines() if line], notes
