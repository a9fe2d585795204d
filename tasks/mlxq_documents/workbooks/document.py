"""Reads a workbook as a document."""

import io

from mlxq.text import as_text
from mlxq_documents.pages import Page, Pages, Reader, table_text
from mlxq_documents.workbooks.opening import sheets_of


def workbook_pages(data: bytes, read: Reader) -> Pages:
    """Each visible sheet is a page."""
    for sheet in sheets_of(io.BytesIO(data), lambda notice: None):
        if sheet.is_visible:
            rows = ([cell.shown or as_text(cell.value) for cell in row] for row in sheet.rows())
            yield Page(table_text(rows))
