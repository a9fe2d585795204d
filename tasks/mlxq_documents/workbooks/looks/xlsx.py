"""Tells how the sheets of an xlsx file look."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile

from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from mlxq_documents.workbooks.looks.look import (
    COLUMNS,
    ROWS,
    Font,
    Label,
    LeftOut,
    Look,
    Range,
    Run,
    Style,
)
from mlxq_documents.workbooks.looks.package import Part, is_on, name_of
from mlxq_documents.workbooks.looks.xlsx_drawings import add_drawing
from mlxq_documents.workbooks.looks.xlsx_styles import Styles
from mlxq_documents.workbooks.xlsx import awaits_computing, holds_zero


def xlsx_looks(archive: ZipFile) -> dict[str, Callable[[], Look] | None]:
    """Return the look of each sheet by its title, or None for a hidden one."""
    book = next(iter(Part(archive).linked("officeDocument")), Part(archive, "xl/workbook.xml"))
    read = _Sheets(book).look
    return {
        tag.get("name", ""): (
            functools.partial(read, sheet) if tag.get("state", "visible") == "visible" else None
        )
        for tag in book.xml().iterfind("{*}sheets/*")
        if (sheet := book.named_by(tag))
    }


class _Sheets:
    def __init__(self, book: Part) -> None:
        self._styles, self._is_stale = Styles(book), awaits_computing(book.xml())
        people = (tag for part in book.linked("person") for tag in part.xml())
        self._people = {tag.get("id"): tag.get("displayName") for tag in people}
        self._rich: dict[str, Element] = {}
        """The shared strings that have runs, by their number."""
        for part in book.linked("sharedStrings"):
            for index, text in enumerate(tag for tag in _tags(part) if name_of(tag) == "si"):
                if text.find("{*}r") is None:
                    text.clear()
                else:
                    self._rich[str(index)] = text

    def look(self, sheet: Part) -> Look:
        look, row, shows_zeros = Look(), -1, True
        for tag in _tags(sheet):
            match name_of(tag):
                case "row":
                    row = int(float(tag.get("r", row + 2))) - 1
                    if _is_hidden(tag, "ht"):
                        look.hidden_rows.add(row)
                    self._add_cells(tag, row, shows_zeros, look)
                    tag.clear()
                case "col" if _is_hidden(tag, "width"):
                    first = int(tag.get("min", 1))
                    last = min(int(tag.get("max", first)), COLUMNS)
                    look.hidden_columns.update(range(first - 1, last))
                case "sheetView":
                    shows_zeros = is_on(tag.get("showZeros", "1"))
                case "mergeCell":
                    look.merged += _ranges(tag.get("ref"))
                case "conditionalFormatting":
                    look.repainted += _ranges(tag.get("sqref") or tag.findtext("{*}sqref"))
                case "picture":  # It is the sheet's background.
                    look.repainted.append(Range(0, 0, ROWS, COLUMNS))
                case "oddHeader" | "oddFooter" | "firstHeader" | "firstFooter":
                    look.labels.append(Label.margin(name_of(tag)[-6:], tag.text or ""))
        for table in map(Part.xml, sheet.linked("table")):
            if table.find("{*}tableStyleInfo[@name]") is not None:
                look.repainted += _ranges(table.get("ref"))
        for pivot in map(Part.xml, sheet.linked("pivotTable")):
            look.repainted += (
                r for at in pivot.iterfind("{*}location") for r in _ranges(at.get("ref"))
            )
        for drawing in sheet.linked("drawing"):
            add_drawing(drawing, look)
        objects = ("oleObject", "package", "ctrlProp", "control")
        look.left_out[LeftOut.OBJECT] += sum(len(sheet.linked(kind)) for kind in objects)
        look.labels += self._comments(sheet)
        return look

    def _add_cells(self, cells: Element, row: int, shows_zeros: bool, look: Look) -> None:
        column = -1
        for cell in cells:
            column = coordinate_to_tuple(at)[1] - 1 if (at := cell.get("r")) else column + 1
            if not len(cell):
                continue
            place, kind, value = (row, column), cell.get("t", "n"), cell.findtext("{*}v", "")
            style = look.styles[place] = self._styles.of_cells.get(cell.get("s", "0"), Style())
            text = self._rich.get(value) if kind == "s" else cell.find("{*}is")
            if text is not None and text.find("{*}r") is not None:
                look.runs[place] = self._styles.runs(text, style.font)
            is_missing = (kind == "n" and not value) or (self._is_stale and holds_zero(cell))
            if is_missing and cell.find("{*}f") is not None:
                look.unseen[place] = LeftOut.UNCOMPUTED
            elif not shows_zeros and holds_zero(cell):
                look.unseen[place] = LeftOut.BLANKED
            elif value == "#VALUE!" and cell.get("vm"):
                look.unseen[place] = LeftOut.PICTURE

    def _comments(self, sheet: Part) -> Iterator[Label]:
        threads = set()
        for part in sheet.linked("threadedComment"):
            for tag in part.xml():
                for at in _ranges(tag.get("ref")):
                    threads.add(at)
                    runs = [Run(tag.findtext("{*}text", ""), Font())]
                    yield Label.comment(at[:2], self._people.get(tag.get("personId")), runs)
        for notes in map(Part.xml, sheet.linked("comments")):
            authors = {str(at): tag.text for at, tag in enumerate(notes.iterfind("{*}authors/*"))}
            for tag in notes.iterfind("{*}commentList/*"):
                runs = [
                    r for text in tag.iterfind("{*}text") for r in self._styles.runs(text, Font())
                ]
                for at in set(_ranges(tag.get("ref"))) - threads:  # A note repeats each thread.
                    yield Label.comment(at[:2], authors.get(tag.get("authorId", "")), runs)


def _tags(part: Part) -> Iterator[Element]:
    with part.archive.open(part.name) as source:
        yield from (tag for _, tag in iterparse(source))


def _is_hidden(tag: Element, size: str) -> bool:
    return is_on(tag.get("hidden")) or float(tag.get(size) or 1) == 0


def _ranges(references: str | None) -> Iterator[Range]:
    for reference in (references or "").split():
        with contextlib.suppress(ValueError):
            left, top, right, bottom = range_boundaries(reference)
            ends = (top or 1, left or 1, bottom or ROWS, right or COLUMNS)
            yield Range(*(end - 1 for end in ends))
