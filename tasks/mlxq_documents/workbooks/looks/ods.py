"""Tells how the sheets of an ods file look."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from openpyxl.utils.cell import range_boundaries

from mlxq_documents.workbooks.looks.look import (
    COLUMNS,
    ROWS,
    WHITE,
    Font,
    Label,
    LeftOut,
    Look,
    Place,
    Range,
    Run,
    Style,
    colour_of,
)
from mlxq_documents.workbooks.looks.package import name_of
from mlxq_documents.workbooks.other_workbooks import repeated

_SPACES = ("s", "tab", "line-break")
_FIELDS = ("sheet-name", "page-number", "page-count", "date", "time", "title", "file-name")
_LINES = ("text-line-through-style", "text-line-through-type")


def ods_looks(archive: ZipFile) -> dict[str, Callable[[], Look]]:
    content = fromstring(archive.read("content.xml"))
    common = [fromstring(archive.read("styles.xml"))] if "styles.xml" in archive.NameToInfo else []
    read = _Sheets(archive, [*common, content]).look
    tables = content.iterfind("*/*/{*}table")
    return {_own(table).get("name", ""): functools.partial(read, table) for table in tables}


class _Sheets:
    def __init__(self, archive: ZipFile, roots: list[Element]) -> None:
        self._archive = archive
        self._styles: dict[str, dict[str, str]] = {}
        for style in (tag for root in roots for tag in root.iterfind("*/{*}style")):
            own = _own(style)
            for tag in style:
                own |= {"map": "true"} if name_of(tag) == "map" else _own(tag)
            # LibreOffice may write either of the two without the other.
            if lines := [own[key] for key in _LINES if key in own]:
                own["line-through"] = "none" if "none" in lines else "single"
            self._styles[own.get("name", "")] = own
        pages = (tag for root in roots for tag in root.iterfind("*/{*}master-page"))
        self._pages = {_own(page).get("name"): page for page in pages}
        self._style = functools.cache(self._inherited)

    def look(self, table: Element) -> Look:
        look, defaults, row = Look(), [], 0
        columns = repeated(table.iterfind(".//{*}table-column"), "columns")
        for column, tag in zip(range(COLUMNS), columns, strict=False):
            defaults.append(_own(tag).get("default-cell-style-name", "Default"))
            if self._is_hidden(tag, "column-width"):
                look.hidden_columns.add(column)
        for line in table.iterfind(".//{*}table-row"):
            rows = range(row, row := min(row + _count(line, "rows-repeated"), ROWS))
            if any(len(cell) or "value-type" in _own(cell) for cell in line):
                if self._is_hidden(line, "row-height"):
                    look.hidden_rows.update(rows)
                for at in rows:
                    self._add_row(line, at, defaults, look)
            else:
                self._add_row(line, rows.start, defaults, look)  # It may start a merged range.
        look.labels += self._margins(table)
        for shape in table.iterfind("{*}shapes/*"):
            self._add_shape(shape, look)
        for rule in table.iterfind("{*}conditional-formats/*"):
            look.repainted += _ranges(_own(rule).get("target-range-address", ""))
        return look

    def _margins(self, table: Element) -> Iterator[Label]:
        page = self._style(_own(table).get("style-name", "")).get("master-page-name")
        for tag in self._pages.get(page, ()):
            if name_of(tag) in ("header", "footer") and _own(tag).get("display") != "false":
                for field in (each for each in tag.iter() if name_of(each) in _FIELDS):
                    field.text = ""  # It is filled in when the page is printed.
                text = "".join(run.text for run in self._paragraphs(tag.findall(".//{*}p"), {}))
                yield Label.margin(name_of(tag).title(), " ".join(text.replace("&", "&&").split()))

    def _add_row(self, line: Element, row: int, defaults: list[str], look: Look) -> None:
        column, of_row = 0, _own(line).get("default-cell-style-name")
        for cell in line:
            columns = range(
                column, column := min(column + _count(cell, "columns-repeated"), COLUMNS)
            )
            height, width = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
            if height * width > 1:
                left = columns.start
                look.merged.append(Range(row, left, row + height - 1, left + width - 1))
            for at in columns if len(cell) or "value-type" in _own(cell) else ():
                default = of_row or (defaults[at] if at < len(defaults) else "Default")
                self._add_cell(cell, (row, at), _own(cell).get("style-name", default), look)

    def _add_cell(self, cell: Element, place: Place, name: str, look: Look) -> None:
        style, own = self._style(name), _own(cell)
        fill = style.get("background-color", "transparent")
        background = None if "map" in style else WHITE if fill == "transparent" else colour_of(fill)
        look.styles[place] = Style(_font(style), background)
        runs = self._paragraphs(cell.findall("{*}p"), style)
        if runs and not any(run.text.strip() for run in runs):
            look.unseen[place] = LeftOut.BLANKED
        elif cell.find("{*}p//{*}span") is not None:
            look.runs[place] = runs
        elif "formula" in own and "value-type" not in own and not runs:
            look.left_out[LeftOut.UNCOMPUTED] += 1
        for tag in cell:
            if name_of(tag) == "annotation":
                runs = self._paragraphs(tag.findall("{*}p"), {})
                look.labels.append(Label.comment(place, tag.findtext("{*}creator"), runs))
            elif ":drawing:" in tag.tag:
                self._add_shape(tag, look)

    def _add_shape(self, shape: Element, look: Look) -> None:
        if name_of(shape) == "g":
            for each in shape:
                self._add_shape(each, look)
        elif (embedded := shape.find("{*}object")) is not None:
            self._add_object(_own(embedded).get("href", "").removeprefix("./"), look)
        elif name_of(shape) == "control" or shape.find("{*}object-ole") is not None:
            look.left_out[LeftOut.OBJECT] += 1
        else:
            look.labels.append(Label("Text box", self._paragraphs(shape.findall(".//{*}p"), {})))
            for image in shape.findall("{*}image")[-1:]:  # The last stands in for an SVG.
                if (path := _own(image).get("href", "")) in self._archive.NameToInfo:
                    look.pictures.append((PurePosixPath(path).name, self._archive.read(path)))
                else:
                    look.left_out[LeftOut.PICTURE] += 1

    def _add_object(self, folder: str, look: Look) -> None:
        path, chart = f"{folder.rstrip('/')}/content.xml", None
        if path in self._archive.NameToInfo:
            chart = fromstring(self._archive.read(path)).find("*/{*}chart")
        look.left_out[LeftOut.OBJECT if chart is None else LeftOut.CHART] += 1
        for title in () if chart is None else chart.iterfind(".//{*}title"):
            look.labels.append(Label("Chart title", self._paragraphs(title.findall("{*}p"), {})))

    def _paragraphs(self, tags: list[Element], style: dict[str, str]) -> list[Run]:
        return [run for tag in tags for run in (*self._runs(tag, style), Run("\n", Font()))]

    def _runs(self, tag: Element, style: dict[str, str]) -> Iterator[Run]:
        if name_of(tag) == "span":
            style = style | self._style(_own(tag).get("style-name", ""))
        font = _font(style)
        yield Run(" " if name_of(tag) in _SPACES else tag.text or "", font)
        for child in tag:
            yield from self._runs(child, style)
            yield Run(child.tail or "", font)

    def _inherited(self, name: str) -> dict[str, str]:
        style: dict[str, str] = {}
        seen = set()
        while name in self._styles and name not in seen:
            seen.add(name)
            style, name = (
                self._styles[name] | style,
                self._styles[name].get("parent-style-name", ""),
            )
        return style

    def _is_hidden(self, tag: Element, size: str) -> bool:
        own = _own(tag)
        length = self._style(own.get("style-name", "")).get(size, "1")
        return own.get("visibility", "visible") != "visible" or not length.strip("0.cmintp")


def _own(tag: Element) -> dict[str, str]:
    """Return a tag's attributes without their namespaces."""
    return {name.rpartition("}")[2]: value for name, value in tag.items()}


def _count(tag: Element, what: str) -> int:
    return int(_own(tag).get(f"number-{what}", 1))


def _font(style: dict[str, str]) -> Font:
    is_automatic = style.get("use-window-font-color") == "true"
    return Font(
        None if is_automatic else colour_of(style.get("color")),
        style.get("line-through", "none") != "none",
        not style.get("text-position", "0").startswith(("0", "-", "sub")),
    )


def _ranges(addresses: str) -> Iterator[Range]:
    """An address is like `'Sheet 1'.A1:'Sheet 1'.B2`."""
    for first, last in re.findall(r"\.([A-Z]{1,3}\d+)(?::.*?\.([A-Z]{1,3}\d+))?", addresses):
        left, top, right, bottom = range_boundaries(f"{first}:{last or first}")
        yield Range(top - 1, left - 1, bottom - 1, right - 1)
