"""Reads Word documents with docx2python, slides with python-pptx, and workbooks."""

import contextlib
import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from mlxq.text import as_text
from mlxq_documents.pages import Page, Pages, require_few_pages, table_text

CAPTION = 200
"""A Word document with fewer characters than this may be a pasted scan under a caption."""

_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_UNSEEN = (
    "//w:moveFrom | //w:r[w:rPr/w:vanish[not(@w:val='0' or @w:val='false')]] | "
    "//*[local-name()='Fallback'][preceding-sibling::*//w:t]"
)
_WINGDINGS = {"FC": "[x]", "FE": "[x]", "FD": "[x]", "A8": "[ ]", "6F": "[ ]"}
_MARKS = re.compile(
    r'----(?:media/|Image alt text---->).*?(?:----|<)|<a href="[^"]*">(?P<label>.*?)</a>', re.DOTALL
)


def word_pages(data: bytes) -> Pages:
    """A Word document has no pages until it is laid out, so it counts as one."""
    from docx2python import docx2python

    with docx2python(_as_shown(data), duplicate_merged_cells=False) as document:
        margins = [
            list(dict.fromkeys(map(_table_text, tables)))  # Each section may repeat them.
            for tables in (document.header_runs, document.footer_runs)
        ]
        tables = [*document.body_runs, *document.footnotes_runs, *document.endnotes_runs]
        body = list(filter(None, map(_table_text, tables)))
        yield Page("\n\n".join(filter(None, [*margins[0], *body, *margins[1]])))
        if sum(map(len, body)) < CAPTION:
            from mlxq_documents.ocr import picture_pages

            yield from picture_pages(document.images.values())


def _as_shown(data: bytes) -> io.BytesIO:
    """Remove what Word does not show, and spell out the characters that the library would drop."""
    from lxml import etree

    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(copy := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            member = old.read(name)
            if re.fullmatch(r"word/(document|header|footer|footnotes|endnotes)\d*\.xml", name):
                root = etree.fromstring(member)
                for element in root.xpath(_UNSEEN, namespaces={"w": _WORD}):
                    element.getparent().remove(element)
                for sign in root.xpath("//w:noBreakHyphen | //w:sym", namespaces={"w": _WORD}):
                    code = sign.get(f"{{{_WORD}}}char", "")[-2:].upper()
                    sign.tag, sign.text = (
                        f"{{{_WORD}}}t",
                        _WINGDINGS.get(code, " ") if code else "-",
                    )
                member = etree.tostring(root)
            new.writestr(name, member)
    return copy


def _table_text(rows: list[list[list[list[str]]]]) -> str:
    """The library gives the text between two tables as a table with one cell."""
    cells = [["\n".join(map(_paragraph, cell)).strip() for cell in row] for row in rows]
    is_prose = all(len(row) == 1 for row in cells)
    return "\n".join(row[0] for row in cells) if is_prose else table_text(cells)


def _paragraph(runs: list[str]) -> str:
    """Drop the library's own marks for pictures and links."""
    return _MARKS.sub(lambda match: match["label"] or "", "".join(runs))


def slide_pages(data: bytes) -> Pages:
    from pptx import Presentation

    slides = Presentation(io.BytesIO(data)).slides
    require_few_pages(len(slides))
    for slide in slides:
        shapes = list(_shapes(slide.shapes))
        texts = list(filter(None, map(_shape_text, shapes)))
        scans: list[Any] = []
        if not texts:
            from mlxq_documents.ocr import picture_pages

            scans = list(picture_pages(_pictures(shapes)))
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


def workbook_pages(data: bytes) -> Pages:
    """Each visible sheet is a page."""
    from mlxq_documents.workbooks.opening import sheets_of

    for sheet in sheets_of(io.BytesIO(data), lambda notice: None):
        if sheet.is_visible:
            rows = ([cell.shown or as_text(cell.value) for cell in row] for row in sheet.rows())
            yield Page(table_text(rows))
