"""Reads a Word document as Word shows it, with any tracked changes accepted."""

import re
from typing import NamedTuple

from mlxq_documents.office import graphics
from mlxq_documents.office.content import (
    BLENDED,
    HIDDEN,
    MAX_SPAN,
    STRUCK,
    WHITE,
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
from mlxq_documents.office.equations import equation
from mlxq_documents.office.numerals import numeral
from mlxq_documents.office.package import (
    NOTHING,
    Element,
    Package,
    Part,
    first,
    is_on,
    is_true,
    value,
    whole,
)
from mlxq_documents.office.symbols import TICKED, UNTICKED, in_font
from mlxq_documents.office.word_fields import Fields, result_of
from mlxq_documents.office.word_numbers import Numbering
from mlxq_documents.office.word_styles import Styles, behind_run, has, ink_of, setting, shaded
from mlxq_documents.pages import Pages, Reader

_SIGNS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_NOT_TEXT = {"pPr", "rPr", "tcPr", "sdtPr", "sectPr", "rt"}
_CONTENT = "(.//t | .//delText)[normalize-space()] | .//sym | .//blip | .//imagedata | .//chart"
_BACKDROP = (
    "boolean(.//anchor[@behindDoc='1' or @behindDoc='true'] | background/* | "
    ".//pict/*[contains(@style, 'z-index:-')][not(textpath)])"
)


class Place(NamedTuple):
    """What the text within an element takes from the elements around it."""

    part: Part
    background: Colour | None
    style: str = ""
    font: str | None = None


def word_pages(data: bytes, read: Reader) -> Pages:
    """A Word document has no pages until it is laid out, so it counts as one."""
    content = Content(read)
    yield content.page(_Document(Package(data).main(), content).whole_text())
    yield from content.rest()


class _Document:
    def __init__(self, main: Part, content: Content) -> None:
        self.main, self.content = main, content
        self.styles = Styles(main.related("styles").root)
        self.numbering = Numbering(main.related("numbering").root, self.styles)
        self.notes: dict[str, dict[str, str]] = {"footnote": {}, "endnote": {}}
        """The mark of each note that the text refers to."""
        self.floating: list[str] = []
        """What is anchored in a paragraph follows it, so that it splits no sentence."""
        self.fields = Fields()

    def whole_text(self) -> str:
        main, headers, footers = self.main, self._margins("header"), self._margins("footer")
        paper: Colour | None = colour_of(first(main.root, "background").get("color")) or WHITE
        if any(part.root.xpath(_BACKDROP) for part in (main, *headers, *footers)):
            paper = None  # White text may stand on a shape or a picture.
        texts = list(dict.fromkeys(self.text(part.root, Place(part, paper)) for part in headers))
        texts.append(self.text(first(main.root, "body"), Place(main, paper)))
        for kind, marks in self.notes.items():
            place = Place(main.related(f"{kind}s"), paper)
            notes = {note.get("id"): note for note in place.part.root}
            for key, mark in list(marks.items()):
                texts.append(f"{mark} {self.text(notes.get(key, NOTHING), place).strip()}")
        texts += dict.fromkeys(self.text(part.root, Place(part, paper)) for part in footers)
        for comment in (comments := main.related("comments")).root:
            said = self.text(comment, Place(comments, None))
            texts.append(comment_by(comment.get("author"), said))
        return "\n\n".join(texts)

    def _margins(self, kind: str) -> list[Part]:
        """Return the headers or the footers that some page has. A section inherits them."""
        has_even = is_on(first(self.main.related("settings").root, "evenAndOddHeaders"))
        current: dict[str, Part] = {}
        is_used: dict[Part, bool] = {}
        for section in self.main.root.xpath(".//sectPr[not(parent::sectPrChange)]"):
            for link in section.iterfind(f"{kind}Reference"):
                current[link.get("type", "default")] = self.main.target(link.get("r-id"))
            shown = {"first": is_on(first(section, "titlePg")), "even": has_even}
            for pages, part in current.items():
                is_used[part] = is_used.get(part) or shown.get(pages, True)
        for part, used in is_used.items():
            if not used and _has_content(part.root):
                self.content.places[f"a {kind} that no page shows"] += 1
        return [part for part, used in is_used.items() if used]

    def text(self, element: Element, place: Place) -> str:
        return "".join([self._element(child, place) for child in element])

    def _element(self, element: Element, place: Place) -> str:
        match tag := element.tag:
            case "p":
                return self._paragraph(element, place)
            case "r":
                return self._run(element, place)
            case "t":
                return self.fields.shown(in_font(element.text or "", place.font))
            case "instrText":
                self.fields.add_code(element.text or "")
                return ""
            case "fldSimple":
                code = element.get("instr", "")
                return self.text(element, place) or self.fields.shown(result_of(code, place.font))
            case "sym":
                character = chr(int(element.get("char", "20"), 16))
                return self.fields.shown(in_font(character, element.get("font")))
            case "del" | "moveFrom":
                return STRUCK * _has_content(element)
            case "tbl":
                return self._table(element, place) + "\n"
            case "sdt" if (box := element.find("sdtPr/checkbox")) is not None:
                sign = TICKED if is_on(first(box, "checked")) else UNTICKED
                return re.sub(r"\[.\]|\S", sign, self.text(element, place), count=1)
            case "fldChar":
                shown = self.fields.sign(element.get("fldCharType"), place.font)
                return shown + self._answer(element)
            case "footnoteReference" | "endnoteReference":
                marks = self.notes[tag.removesuffix("Reference")]
                number = numeral(len(marks) + 1, "1" if tag == "footnoteReference" else "i")
                return marks.setdefault(element.get("id"), f"[{number}]")
            case "oMath":
                return f" {equation(element)} "
            case "AlternateContent":  # Its branches hold the same thing for different programs.
                return self.text(first(element, "*"), place)
            case "altChunk":
                part = place.part.target(element.get("r-id"))
                return self.content.file(part.name, part.data)
            case _ if tag in _SIGNS or tag in _NOT_TEXT:
                return _SIGNS.get(tag, "")
        return self._graphic(element, place)

    def _graphic(self, element: Element, place: Place) -> str:
        if is_true(first(element, "docPr").get("hidden")) or re.search(
            r"visibility:\s*hidden", element.get("style", "")
        ):
            self.content.places["a hidden shape"] += 1
            return ""
        match element.tag:
            case "anchor":
                text = self.text(element, place)
                self.floating.append(block(text))
                return ""
            case "txbxContent":
                shape = element.getparent().getparent()
                fill = value(shape, "spPr/solidFill/srgbClr") or shape.get("fillcolor")
                if first(shape, "spPr/solidFill/*").find("*") is not None:
                    fill = None  # It is made lighter, darker or transparent.
                return block(self.text(element, Place(place.part, colour_of(fill))))
            case "blip" | "imagedata" if links := element.xpath("@r-embed | @r-id | @r-link"):
                return self.content.picture(place.part.target(links[0]).data)
            case "textpath" if words := element.get("string"):
                return block(words)
            case "chart":
                return graphics.chart(place.part.target(element.get("r-id")))
            case "relIds":
                return graphics.smart_art(place.part.target(element.get("r-dm")))
            case "object" if links := element.xpath("OLEObject/@r-id | objectEmbed/@r-id"):
                # The object's own picture serves if its file cannot be read.
                if text := graphics.embedded(place.part.target(links[0]), self.content):
                    return text
        return self.text(element, place)

    def _paragraph(self, paragraph: Element, place: Place) -> str:
        shading = self.styles.of_paragraph(paragraph).get("shd", NOTHING)
        place = Place(place.part, shaded(shading, place.background), self.styles.name_of(paragraph))
        end = self.styles.of_run(first(paragraph, "pPr/rPr"), place.style)
        is_joined = "del" in end or "moveFrom" in end or has(end, "vanish")
        outer, self.floating, self.fields = (self.floating, self.fields), [], Fields()
        text = self.content.settled(self.text(paragraph, place))
        floating, (self.floating, self.fields) = "".join(self.floating), outer
        if is_joined and not text.strip():
            return floating
        label = self.numbering.label(paragraph)
        if not text.strip() and (label == "\N{BULLET}" or has(end, "strike")):
            label = ""
        text = f"{label} {text.strip()}".strip()
        return text + (" " if is_joined else "\n") + floating

    def _run(self, run: Element, place: Place) -> str:
        settings = self.styles.of_run(first(run, "rPr"), place.style)
        if has(settings, "vanish"):
            return HIDDEN * _has_content(run)
        font = settings.get("rFonts", NOTHING).get("ascii")
        text = self.text(run, place._replace(font=font))
        ends_field = bool(text) and run.find("fldChar[@fldCharType='end']") is not None
        if run.find("t") is None and run.find("sym") is None and not ends_field:
            return text  # A picture has no use for the colour or the lines of its run.
        if has(settings, "strike") or has(settings, "dstrike"):
            return omitted(text, STRUCK)
        if blends(ink_of(settings), behind_run(settings, place.background)):
            return omitted(text, BLENDED)
        height = {"superscript": 1, "subscript": -1}.get(setting(settings, "vertAlign"))
        # A position is in half points, and converted PDFs are full of small ones.
        return shifted(text, height or int(whole(setting(settings, "position")) / 4))

    def _answer(self, sign: Element) -> str:
        if (box := sign.find("ffData/checkBox")) is not None:
            state = first(box, "checked" if box.find("checked") is not None else "default")
            return TICKED if is_on(state) else UNTICKED
        chosen = whole(value(sign, "ffData/ddList/result") or value(sign, "ffData/ddList/default"))
        return "".join(sign.xpath("ffData/ddList/listEntry/@val")[chosen : chosen + 1])

    def _table(self, element: Element, place: Place) -> str:
        """The cells of a right-to-left table are stored in the order in which they are read."""
        behind = None if self.styles.shades(value(element, "tblPr/tblStyle")) else place.background
        behind = shaded(first(element, "tblPr/shd"), behind)
        rows = []
        for row in _within(element, "tr"):
            if row.find("trPr/del") is not None:
                self.content.settled(STRUCK)
                continue
            cells = [""] * min(whole(value(row, "trPr/gridBefore")), MAX_SPAN)
            behind_row = shaded(first(row, "tblPrEx/shd"), behind)
            for cell in _within(row, "tc"):
                inner = Place(place.part, shaded(first(cell, "tcPr/shd"), behind_row))
                if cell.xpath("tcPr/*[self::vMerge or self::hMerge][not(@val='restart')]"):
                    cells.append(self.content.settled(HIDDEN * _has_content(cell)))
                else:
                    cells.append(self.text(cell, inner))
                cells += [""] * min(whole(value(cell, "tcPr/gridSpan")) - 1, MAX_SPAN)
            rows.append(cells)
        return table(rows)


def _has_content(element: Element) -> bool:
    return bool(element.xpath(_CONTENT))


def _within(element: Element, tag: str) -> list[Element]:
    """Return the rows of a table or the cells of a row, which content controls may wrap."""
    found = []
    for child in element:
        if child.tag == tag:
            found.append(child)
        elif child.tag in ("sdt", "sdtContent", "customXml"):
            found += _within(child, tag)
    return found
