"""Reads the paragraphs, lists, tables and shapes of an OpenDocument file."""

import base64
import re
from typing import NamedTuple

from mlxq_documents.office import graphics
from mlxq_documents.office.content import (
    BLENDED,
    HIDDEN,
    MAX_SPAN,
    STRUCK,
    Colour,
    Content,
    blends,
    block,
    colour_of,
    comment_by,
    omitted,
    shifted,
    table,
)
from mlxq_documents.office.opendocument_styles import Counts, Settings, Styles, filled, label
from mlxq_documents.office.package import NOTHING, Element, Package, first, whole
from mlxq_documents.office.symbols import TICKED, UNTICKED, in_font

SHAPES = {"frame", "custom-shape", "rect", "ellipse", "circle", "polygon", "path", "caption", "g"}
_SIGNS = {"s": " ", "tab": "\t", "line-break": "\n"}
_NOT_TEXT = {"desc", "number", "forms", "notes", "script", "ruby-text", "binary-data"}


class Place(NamedTuple):
    """What the text within an element takes from the elements around it."""

    background: Colour | None
    font: Settings = {}  # noqa: RUF012
    list_style: Element = NOTHING
    depth: int = 0
    counts: Counts = {}  # noqa: RUF012


class Text:
    def __init__(self, package: Package, root: Element, content: Content) -> None:
        self.package, self.content = package, content
        self.styles = Styles(package.part("styles.xml").root, root)
        self.notes: list[str] = []
        """Footnotes and comments follow the text."""
        self._floating: list[str] = []
        self._controls = {each.get("id"): each for each in root.iterfind(".//forms//*[@id]")}
        self._headings: Counts = {}
        self._lists: dict[str | None, Counts] = {}
        """A later list may go on from one of these, by its identifier or by its style."""

    def within(self, element: Element, place: Place) -> str:
        return "".join([self.of(child, place) for child in element])

    def of(self, element: Element, place: Place) -> str:
        match tag := element.tag:
            case "p" | "h":
                return self._paragraph(element, place)
            case "list":
                return self._list(element, place)
            case "table":
                return self._table(element, place) + "\n"
            case "section" if element.get("display") == "none" or _is_hidden(element):
                return self.content.settled(omitted("".join(element.itertext()), HIDDEN))
            case "deletion":
                return self.content.settled(STRUCK)
            case "note":
                mark = f"[{element.findtext('note-citation') or '*'}]"
                said = self.within(first(element, "note-body"), Place(place.background))
                self.notes.append(f"{mark} {said.strip()}")
                return mark
            case "annotation":
                author, said = element.findtext("creator"), self.within(element, Place(None))
                self.notes.append(comment_by(author, said))
                return ""
            case "control":
                return _answer(self._controls.get(element.get("control"), NOTHING))
            case "fieldmark" if element.get("type", "").endswith("CHECKBOX"):
                state = first(element, "param[@name='Checkbox_Checked']").get("value")
                return TICKED if state == "true" else UNTICKED
            case "image":
                return self.content.picture(self._data(element)) + self.within(element, place)
            case "object" | "object-ole":
                return self._object(element)
            case _ if tag in SHAPES:
                return self._shape(element, place)
            case _ if tag in _NOT_TEXT or tag.endswith("-source") or tag == "change-info":
                return ""
        return self.within(element, place)

    def _paragraph(self, element: Element, place: Place) -> str:
        name = element.get("style-name")
        background = filled(self.styles.settings("paragraph", name, "paragraph"), place.background)
        font = place.font | self.styles.settings("paragraph", name, "text")
        outer, self._floating = self._floating, []
        text = self._inline(element, Place(background, font))
        floating, self._floating = "".join(self._floating), outer
        if _is_hidden(first(element, ".//hidden-paragraph")):
            text = omitted(text, HIDDEN)
        text = self.content.settled(text).strip()
        is_outlined = "list-style-name" not in self.styles.settings("paragraph", name, ".")
        if element.tag == "h" and is_outlined and not place.depth:
            depth = min(max(whole(element.get("outline-level")), 1), 10)
            if element.get("is-list-header") != "true":
                start = element.get("start-value")
                text = f"{label(self.styles.outline, depth, self._headings, start)} {text}".strip()
        return f"{text}\n{floating}"

    def _inline(self, element: Element, place: Place) -> str:
        pieces = [_shown(element.text, place)]
        for child in element:
            if child.tag in _SIGNS:
                pieces.append(_SIGNS[child.tag])
            elif child.tag == "hidden-text" and _is_hidden(child):
                pieces.append(HIDDEN)
            elif child.tag in SHAPES and child.get("anchor-type", "as-char") != "as-char":
                text = self.of(child, place)
                self._floating.append(text)
            elif child.tag in SHAPES | _NOT_TEXT | {"note", "annotation", "control", "fieldmark"}:
                pieces.append(self.of(child, place))
            else:
                own = self.styles.settings("text", child.get("style-name"), "text")
                pieces.append(self._inline(child, place._replace(font=place.font | own)))
            pieces.append(_shown(child.tail, place))
        return "".join(pieces)

    def _list(self, element: Element, place: Place) -> str:
        name, counts = element.get("style-name"), place.counts
        style = self.styles.named("list-style", name) if name else place.list_style
        if not place.depth:
            goes_on = element.get("continue-numbering") == "true"
            earlier = element.get("continue-list") or (f"style {name}" if goes_on else "")
            counts = self._lists.get(earlier, {})
            self._lists[f"style {name}"] = self._lists[element.get("id")] = counts
        place = place._replace(list_style=style, depth=place.depth + 1, counts=counts)
        lines = []
        for item in element:
            mark = ""
            if item.tag == "list-item" and item.xpath(
                "*[not(self::number)][1][self::p or self::h]"
            ):
                own = self.styles.named("list-style", item.get("style-override"))
                rules = style if own is NOTHING else own
                mark = label(rules, place.depth, counts, item.get("start-value"))
            text = self.within(item, place)
            lines.append(f"{mark} {text}".lstrip(" ") if text.strip() else "")
        return "".join(lines)

    def _table(self, element: Element, place: Place) -> str:
        behind = self._background("table", element, place.background)
        if element.get("template-name"):
            behind = None
        rows = []
        for row in element.xpath("table-row | *[not(self::table-row)]/table-row"):
            if row.get("visibility", "visible") != "visible":
                self.content.places["a hidden row"] += 1
                continue
            cells = []
            for cell in row:
                colour = self._background("table-row", row, behind)
                inner = Place(self._background("table-cell", cell, colour))
                text = self.within(cell, inner) if cell.tag == "table-cell" else ""
                cells += [text] * self._repeats(cell.get("number-columns-repeated"), text)
            rows += [cells] * self._repeats(row.get("number-rows-repeated"), "".join(cells))
        return table(rows)

    def _repeats(self, count: str | None, text: str) -> int:
        if whole(count) > MAX_SPAN and text.strip():
            self.content.places[f"the copies of a cell after its first {MAX_SPAN}"] += 1
        return min(whole(count, 1), MAX_SPAN)

    def _background(self, family: str, element: Element, behind: Colour | None) -> Colour | None:
        for kind in (family, "graphic"):
            behind = filled(self.styles.settings(family, element.get("style-name"), kind), behind)
        return behind

    def _shape(self, shape: Element, place: Place) -> str:
        if shape.get("display") in ("none", "printer"):
            self.content.places["a hidden shape"] += 1
            return ""
        family = "presentation" if shape.get("class") else "graphic"
        inner = Place(
            self._background(family, shape, place.background if shape.get("class") else None),
            self.styles.settings(family, shape.get("style-name"), "text"),
        )
        if shape.tag != "frame":
            return block(self.within(shape, inner))
        # A frame's children show one thing in several ways, and its last picture is the plainest.
        for child in [*shape.xpath("*[not(self::image)]"), *shape.findall("image")[-1:]]:
            if (text := self.of(child, inner)).strip() or child.tag == "table":
                return block(text)
        return ""

    def _data(self, element: Element) -> bytes:
        if (packed := element.findtext("binary-data")) is not None:
            return base64.b64decode(packed)
        return self.package.part(element.get("href", "")).data

    def _object(self, element: Element) -> str:
        name = element.get("href", "")
        if not (part := self.package.part(f"{name}/content.xml")):
            return graphics.embedded(self.package.part(name), self.content)
        if part.root.tag == "math":
            return part.root.findtext(".//annotation") or " ".join(part.root.itertext())
        inner = Text(self.package, part.root, self.content)
        # An object may hold no further objects, or else it could hold itself.
        for nested in part.root.findall(".//object"):
            nested.getparent().remove(nested)
        return inner.within(first(part.root, "body"), Place(None))


def _shown(text: str | None, place: Place) -> str:
    if not text:
        return ""
    font = place.font
    name = font.get("font-name", font.get("font-family", "")).rstrip("0123456789")
    text = in_font(re.sub(r"[ \t\r\n]+", " ", text), font.get("font-family", name))
    if font.get("display") == "none":
        return omitted(text, HIDDEN)
    if font.get("text-line-through-style", "none") != "none":
        return omitted(text, STRUCK)
    colour = None if font.get("use-window-font-color") == "true" else colour_of(font.get("color"))
    if blends(colour, filled(font, place.background)):
        return omitted(text, BLENDED)
    position = font.get("text-position", "0").partition(" ")[0]
    height = {"super": 1, "sub": -1}.get(position) or whole(re.split("[.%]", position)[0])
    return shifted(text, height)


def _is_hidden(element: Element) -> bool:
    return bool(element.get("is-hidden") == "true")


def _answer(control: Element) -> str:
    if control.tag not in ("checkbox", "radio"):
        return f" {control.get('current-value') or control.get('label', '')} "
    is_set = control.get("current-state") == "checked" or control.get("current-selected") == "true"
    return f"{TICKED if is_set else UNTICKED} {control.get('label', '')} "
