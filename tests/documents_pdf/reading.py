"""Makes PDFs, from a drawing or from their objects, and reads them as a run does."""

import io

import pypdfium2
from PIL import ImageChops
from reportlab.lib.utils import ImageReader

from mlxq_documents.pages import Options, Page, Skipped
from mlxq_documents.reading import Reading
from tests import documents as make

FONT = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"


def pages(data, name="a.pdf", **options):
    found = list(Reading(Options(**options)).file(name, data))
    notes = [each.note for each in found if isinstance(each, Skipped)]
    return [each for each in found if isinstance(each, Page)], notes


def read(data, name="a.pdf", **options):
    """Return a file's lines that are not empty, with single spaces, and its notes."""
    found, notes = pages(data, name, **options)
    lines = (" ".join(line.split()) for page in found for line in page.text.splitlines())
    return list(filter(None, lines)), notes


def rows(canvas, *table, xs=(60, 200, 300, 400), top=700):
    for number, cells in enumerate(table):
        for x, cell in zip(xs, cells, strict=False):
            canvas.drawString(x, top - 18 * number, cell)


def picture(*lines, size=(300, 90)):
    data = make.pdf(lambda c: rows(c, *zip(lines), xs=[20], top=size[1] - 30), pagesize=size)
    return shown(data, 2)


def paste(canvas, image, x, y):
    canvas.drawImage(ImageReader(image), x, y, image.width / 2, image.height / 2)


def shown(data, scale=1):
    return pypdfium2.PdfDocument(data)[0].render(scale=scale).to_pil().convert("RGB")


def ink(image):
    """Return the box of all that is not white, in fractions of a picture's sides."""
    box = ImageChops.invert(image.convert("L")).point(lambda level: level > 100).getbbox()
    return [each / side for each, side in zip(box, image.size * 2, strict=True)]


def stream(text, entries=""):
    return f"<<{entries}/Length {len(text)}>>stream\n{text}\nendstream"


def by_hand(content, page="", catalog="", more=(), size="0 0 600 800"):
    """The page inherits its size. The objects in `more` are numbered from 5."""
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        f"<</Type/Pages/Kids[3 0 R]/Count 1/MediaBox[{size}]>>",
        f"<</Type/Page/Parent 2 0 R/Contents 4 0 R{FONT}{page}>>",
        stream(content),
        *more,
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.7\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode("latin-1")


def words(x, y, text):
    return f"BT/F 12 Tf {x} {y} Td({text})Tj ET\n"


def changed(data, change):
    """Return a PDF after a function has changed it through PDFium."""
    change(document := pypdfium2.PdfDocument(data))
    document.save(file := io.BytesIO())
    return file.getvalue()
