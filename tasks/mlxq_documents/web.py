"""Reads HTML as a browser would show it, with inscriptis. Nothing that it links to is fetched."""

import re
from typing import Any

import lxml.html
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from w3lib.encoding import html_to_unicode

from mlxq_documents.layout import EMPTY_CELL
from mlxq_documents.pages import Page, Pages

_UNSEEN = "//template | //svg | //noscript | //*[@hidden] | //input[@type='hidden']"
_ENDINGS = re.compile(r"</(body|html)\s*>", re.IGNORECASE)
"""A browser shows what follows these tags, and lxml would drop it."""


def html_pages(data: bytes, content_type: str | None = None) -> Pages:
    _, html = html_to_unicode(content_type, data)
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    tree = lxml.html.document_fromstring(_ENDINGS.sub("", html).encode() + b"<p>", parser)
    for element in tree.xpath(_UNSEEN):
        element.drop_tree()
    _spell_out(tree)
    text = Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    # The library pads a table's cells with spaces, each of which would cost tokens.
    lines = (re.sub(r"\s{2,}", "  ", line.strip()) for line in text.splitlines())
    yield Page(re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip())


def _spell_out(tree: Any) -> None:
    """Write as text what a browser shows in other ways: a form's answers, and a table's gaps."""
    for field in tree.xpath("//input"):
        said = f"[{'x' if field.checked else ' '}]" if field.checkable else field.get("value", "")
        field.tail = f" {said} {field.tail or ''}"
    for menu in tree.xpath("//select"):
        options = menu.xpath(".//option[@selected]") or menu.xpath(".//option")[:1]
        menu.tail = f" {', '.join(each.text_content() for each in options)} {menu.tail or ''}"
        menu.drop_tree()
    for raised in tree.xpath("//sup"):
        if (raised.text or "")[:1].isdigit():  # Otherwise $49 and its cents would read as $4999.
            raised.text = f" {raised.text}"
    for table in tree.xpath("//table"):
        rows = [row.xpath("td | th") for row in table.xpath("tr | */tr")]
        filled = [[bool(cell.text_content().strip()) for cell in row] for row in rows]
        # A column that is empty in every row only spaces out the page.
        used = {number for row in filled for number, has_text in enumerate(row) if has_text}
        for row, marks in zip(rows, filled, strict=True):
            for number, cell in enumerate(row):
                if (
                    number in used
                    and not marks[number]
                    and any(marks[:number])
                    and any(marks[number:])
                ):
                    cell.text = EMPTY_CELL
