"""Reads Word documents with docx2python."""

import io
import re
import zipfile

from mlxq_documents.pages import Page, Pages, Reader, table_text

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


def word_pages(data: bytes, read: Reader) -> Pages:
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
            for name, picture in document.images.items():
                yield from read.picture(name, picture)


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
