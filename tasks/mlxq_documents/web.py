"""Reads HTML as a browser would show it, with inscriptis. Nothing that it links to is fetched."""

import contextlib
import math
import re
from typing import Any

import lxml.html
from inscriptis.css_profiles import CSS_PROFILES
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from lxml import etree
from w3lib.url import parse_data_uri

from mlxq_documents.charsets import decoded_html
from mlxq_documents.office.content import HIDDEN, MAX_SPAN, Content, omitted
from mlxq_documents.office.numerals import numeral
from mlxq_documents.office.package import whole
from mlxq_documents.office.symbols import TICKED, UNTICKED
from mlxq_documents.pages import EMPTY_CELL, LINKED, Pages, Reader
from mlxq_documents.scans import is_too_small
from mlxq_documents.web_styles import remove_unseen

_NOT_TEXT = "template", "noscript", "script", "title", "desc"
_ENDINGS = re.compile(r"</(body|html)\s*>", re.IGNORECASE)
"""A browser shows what follows these tags, and lxml would drop it."""
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
"""lxml reads these characters, but refuses a text that has one."""


def html_pages(data: bytes, read: Reader) -> Pages:
    html = decoded_html(data, read)
    parser = lxml.html.HTMLParser(
        encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True
    )
    tree = lxml.html.document_fromstring(_ENDINGS.sub("", html).encode() + b"<p>", parser)
    for element in tree.iter():
        for side in ("text", "tail"):
            if _CONTROLS.search(text := getattr(element, side) or ""):
                setattr(element, side, _CONTROLS.sub(" ", text))
    etree.strip_elements(tree, *_NOT_TEXT, with_tail=False)
    remove_unseen(tree, content := Content(read))
    _spell_out(tree, content)
    for table in reversed(tree.xpath("//table")):
        _keep_columns(table)
    text = content.settled(_text(tree))
    # The library pads a table's cells with spaces, each of which would cost tokens.
    lines = (re.sub(r"\s{2,}", "  ", line.strip()) for line in text.splitlines())
    yield content.page("\n".join(lines))
    yield from content.rest()


def _text(tree: Any) -> str:
    return str(Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text())


def _spell_out(tree: Any, content: Content) -> None:
    """Write as text what a browser shows in other ways: a form's answers, and pictures."""
    for field in tree.xpath("//input[not(@type='hidden')]"):
        said = field.get("value", "")
        if field.type == "password":
            said = omitted(said, HIDDEN)
        elif field.checkable:
            said = TICKED if field.checked else UNTICKED
        field.tail = f" {_CONTROLS.sub(' ', said)} {field.tail or ''}"
    for menu in tree.xpath("//select"):
        options = menu.xpath(".//option[@selected]") or menu.xpath(".//option")[:1]
        menu.tail = f" {', '.join(each.text_content() for each in options)} {menu.tail or ''}"
        menu.drop_tree()
    etree.strip_elements(tree, "input", with_tail=False)
    for block in tree.xpath("//svg//text | //summary | //details | //dialog | //textarea"):
        block.tag = "div"
    for numbered in tree.xpath("//ol[@type or @reversed]"):
        _number(numbered)
    for picture in tree.xpath("//img[starts-with(@src, 'data:')]"):
        data = b""
        with contextlib.suppress(ValueError):
            data = parse_data_uri(picture.get("src")).data
        is_drawing = picture.get("src").startswith("data:image/svg")  # Its text needs no OCR.
        if text := (
            content.file("svg.html", data) if is_drawing else content.picture(data)
        ).strip():
            picture.attrib.clear()
            picture.tag, picture.text = "pre", text
    content.places.update(LINKED for each in tree.xpath("//img[@src]") if _is_linked(each))


def _is_linked(picture: Any) -> bool:
    """Return whether a picture is in another file, and is not said to be too small to hold text."""
    address = picture.get("src").strip().lower()
    is_elsewhere = bool(address) and not address.startswith(("data:", "cid:"))
    return is_elsewhere and not is_too_small(_pixels(picture, "width"), _pixels(picture, "height"))


def _pixels(picture: Any, side: str) -> float:
    stated = f"{picture.get('style', '')};{side}:{picture.get(side, '')}"
    found = re.search(rf"(?i)(?:^|;)\s*{side}\s*:\s*([0-9]+)[.0-9]*(?:px)?\s*(?:;|!|$)", stated)
    return float(found[1]) if found else math.inf


def _number(numbered: Any) -> None:
    """inscriptis counts each list upwards and in digits, so clause b would be clause 2."""
    items, step = numbered.findall("li"), -1 if "reversed" in numbered.attrib else 1
    number = whole(numbered.get("start"), len(items) if step < 0 else 1) - step
    for item in items:
        number = whole(item.get("value"), number + step)
        item.text = f"{numeral(number, numbered.get('type') or '1')}. {item.text or ''}"
        item.tag = "div"
    numbered.tag = "div"


def _keep_columns(table: Any) -> None:
    """Give each row a cell for each column, and put a mark in the gaps between its values."""
    rows = _grid(table)
    filled = [[n for n, cell in enumerate(row) if _has_text(cell)] for row in rows]
    # A column that is empty in every row only spaces out the page.
    used = {number for numbers in filled for number in numbers}
    holds_data = sum(len(numbers) > 1 for numbers in filled) > 1
    for row, numbers in zip(rows, filled, strict=True):
        for number, cell in enumerate(row[: numbers[-1]] if numbers else []):
            is_gap = number > numbers[0] or cell.get("class") == "spanned"
            if is_gap and number in used and not _has_text(cell):
                cell.text = EMPTY_CELL
        if holds_data and len(numbers) > 1:
            for inner in (each for cell in row for each in cell.xpath(".//table[not(.//table)]")):
                _flatten(inner)


def _grid(table: Any) -> list[list[Any]]:
    """inscriptis knows no merged cells, so each place that one covers gets an empty cell."""
    grid: list[list[Any]] = []
    ends: dict[int, int] = {}
    """The row at which each column is free again."""
    for number, row in enumerate(table.xpath("tr | */tr")):
        grid.append(cells := list[Any]())
        for cell in row.xpath("td | th"):
            while ends.get(len(cells), 0) > number:
                cells.append(cell.makeelement("td", {"class": "spanned"}))
                cell.addprevious(cells[-1])
            for covered in range(min(max(whole(cell.get("colspan")), 1), MAX_SPAN)):
                if len(cells) < MAX_SPAN:
                    ends[len(cells)] = number + whole(cell.get("rowspan"))
                if covered:
                    cells[-1].addnext(gap := cell.makeelement("td"))
                cells.append(gap if covered else cell)
    return grid


def _has_text(cell: Any) -> bool:
    return any(text.strip() for text in cell.itertext())


def _flatten(table: Any) -> None:
    """Put a table on one line, so that the row which holds it stays on one line too."""
    rows = (
        [" ".join(_text(_alone(cell)).split()) for cell in row.xpath("td | th")]
        for row in table.xpath("tr | */tr")
    )
    lines = [table.findtext("caption") or "", *(", ".join(filter(None, row)) for row in rows)]
    table.clear(keep_tail=True)
    table.tag, table.text = "span", f" {'; '.join(filter(None, lines))} "


def _alone(cell: Any) -> Any:
    cell.tag = "div"
    return cell
