"""What a page's annotations add: a form's ticks, comments, attached files, and their drawings."""

from typing import Any

import pypdfium2
from pypdfium2 import raw

from mlxq_documents.layout.boxes import Bounds
from mlxq_documents.pdf.view import View

_TICKED_FIELDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_WITH_TEXT = (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_STAMP)


class Annotations:
    def __init__(self, document: Any, page: Any) -> None:
        self.ticks: list[tuple[str, Bounds]] = []
        self.files: list[Any] = []
        self.has_comments = self.has_unseen = self.draws = False
        for index in range(raw.FPDFPage_GetAnnotCount(page)):
            note = raw.FPDFPage_GetAnnot(page, index)
            if not (flags := raw.FPDFAnnot_GetFlags(note)) & _UNSEEN:
                self._add(document, page, note)
            else:  # Flattening would draw one that is only for print.
                raw.FPDFAnnot_SetFlags(note, flags | raw.FPDF_ANNOT_FLAG_HIDDEN)
                self.has_unseen |= raw.FPDFAnnot_GetSubtype(note) in _WITH_TEXT
            raw.FPDFPage_CloseAnnot(note)

    def _add(self, document: Any, page: Any, note: Any) -> None:
        kind, form, at = raw.FPDFAnnot_GetSubtype(note), document.formenv, raw.FS_RECTF()
        self.draws |= kind != raw.FPDF_ANNOT_LINK
        if kind == raw.FPDF_ANNOT_FILEATTACHMENT:
            if file := raw.FPDFAnnot_GetFileAttachment(note):
                self.files.append(pypdfium2.PdfAttachment(file, document))
        elif kind == raw.FPDF_ANNOT_WIDGET:
            is_box = form and raw.FPDFAnnot_GetFormFieldType(form, note) in _TICKED_FIELDS
            if is_box and raw.FPDFAnnot_GetRect(note, at):
                mark = "[x]" if raw.FPDFAnnot_IsChecked(form, note) else "[ ]"
                self.ticks.append((mark, View(page).bounds(at.left, at.bottom, at.right, at.top)))
        elif kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_STAMP):
            # The length is in bytes, and counts the two that end a string.
            self.has_comments |= raw.FPDFAnnot_GetStringValue(note, b"Contents", None, 0) > 2


def flatten(page: Any) -> None:
    """Make what was typed or drawn on a page a part of it. The page must then be opened again."""
    # PDFium would take a page that inherits its size for US Letter.
    page.set_mediabox(*(bounds := page.get_bbox()))
    page.set_cropbox(*bounds)
    page.render(
        scale=32 / max(page.get_size())
    )  # This gives a look to each annotation that has none.
    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
