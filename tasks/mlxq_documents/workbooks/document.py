"""Reads a workbook as a document: what a reader sees of it, and a note on the rest."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping

from mlxq_documents.pages import Page, Pages, Reader, Skipped
from mlxq_documents.workbooks.looks.look import LeftOut, Look
from mlxq_documents.workbooks.looks.ods import ods_looks
from mlxq_documents.workbooks.looks.seen import seen_lines
from mlxq_documents.workbooks.looks.xls import xls_looks
from mlxq_documents.workbooks.looks.xlsb import xlsb_looks
from mlxq_documents.workbooks.looks.xlsx import xlsx_looks
from mlxq_documents.workbooks.opening import sheets_of

_BESIDE_CELLS = re.compile(r"xl/(drawings/drawing\d+\.xml|comments\d+\.bin)")


def workbook_pages(data: bytes, read: Reader) -> Pages:
    """Each visible sheet is a page, which starts with the sheet's name."""
    sheets = {sheet.title: sheet for sheet in sheets_of(io.BytesIO(data), lambda notice: None)}
    left_out: Counter[LeftOut] = Counter()
    looks = _looks(data, left_out)
    unread: dict[Skipped, None] = {}
    for title in {**looks, **sheets}:  # A sheet that is a chart has a look and no cells.
        sheet, find_look = sheets.get(title), looks.get(title, Look)
        if not find_look or (sheet and not sheet.is_visible):
            left_out[LeftOut.SHEET] += 1
            continue
        look = find_look()
        lines = list(seen_lines(sheet.rows() if sheet else (), look))
        left_out += look.left_out
        found = [
            each for picture in dict.fromkeys(look.pictures) for each in read.picture(*picture)
        ]
        unread |= {each: None for each in found if isinstance(each, Skipped)}
        pictures = [each for each in found if isinstance(each, Page)]
        text = "\n".join(filter(None, [*lines, *(picture.text for picture in pictures)]))
        yield Page(text and f"Sheet: {title}\n{text}", any(each.is_from_ocr for each in pictures))
        yield from (picture for picture in pictures if picture.image)
    yield from (Skipped(kind.note(left_out[kind])) for kind in LeftOut if left_out[kind])
    yield from unread


def _looks(data: bytes, left_out: Counter[LeftOut]) -> Mapping[str, Callable[[], Look] | None]:
    if not data.startswith(b"PK"):
        return xls_looks(data)
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = archive.namelist()
    if "xl/workbook.bin" in members:
        left_out[LeftOut.XLSB] += sum(bool(_BESIDE_CELLS.fullmatch(name)) for name in members)
        return xlsb_looks(archive)
    return ods_looks(archive) if "content.xml" in members else xlsx_looks(archive)
