"""Reads a PowerPoint file. Each slide is a page, with its speaker's notes and its comments."""

import re
from collections.abc import Callable
from functools import cache, partial
from itertools import takewhile

from mlxq_documents.office import graphics
from mlxq_documents.office.content import (
    BLENDED,
    STRUCK,
    Colour,
    Content,
    blends,
    comment_by,
    hidden_slides,
    omitted,
    shifted,
    table,
)
from mlxq_documents.office.equations import equation
from mlxq_documents.office.numerals import numeral
from mlxq_documents.office.package import NOTHING, Element, Package, Part, first, is_true, whole
from mlxq_documents.office.slide_colours import Palette, is_painted
from mlxq_documents.office.slide_shapes import Box, Shape, shapes_of
from mlxq_documents.office.symbols import in_font
from mlxq_documents.pages import Page, Pages, Reader, require_few_pages

_OFF = ("0", "false")
_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_PUNCTUATION = {"ParenBoth": "({})", "ParenR": "{})", "Plain": "{}"}
_HAS_CONTENT = "boolean(.//t[normalize-space()] | .//blip | .//graphicData)"
_UPRIGHT = "spPr[prstGeom/@prst='rect'][not(xfrm/@rot != 0)]"
_MAX_COVERS = 100
"""Each shape is compared with only this many rectangles, which are those nearest the front."""

Blends = Callable[[Colour], bool]
"""Says whether text of a colour would be lost in its background."""


def slide_pages(data: bytes, read: Reader) -> Pages:
    main, content, hidden = Package(data).main(), Content(read), []
    slides = [main.target(each.get("r-id")) for each in main.root.iterfind("sldIdLst/sldId")]
    require_few_pages(len(slides))
    size = first(main.root, "sldSz")
    area = Box(0, 0, whole(size.get("cx"), 1 << 40), whole(size.get("cy"), 1 << 40))
    people = [*main.related("commentAuthors").root, *main.related("authors").root]
    authors = {each.get("id"): each.get("name") for each in people}
    for number, slide in enumerate(slides, 1):
        if not slide:
            content.places["a slide that the file does not hold"] += 1
        if slide.root.get("show") in _OFF:
            hidden.append(number)
            yield Page("")  # The slides after it keep their numbers.
        else:
            yield content.page(_Slide(slide, area, content).text(authors))
    yield from hidden_slides(hidden)
    yield from content.rest()


class _Slide:
    def __init__(self, slide: Part, area: Box, content: Content) -> None:
        self.slide, self.area, self.content = slide, area, content
        layout = slide.related("slideLayout")
        master = layout.related("slideMaster")
        self.palette = Palette(slide, layout, master)
        self.shapes = list(shapes_of(slide, layout, master))
        for part, template in ((slide, layout), (layout, master)):
            if part.root.get("showMasterSp") in _OFF:
                break
            self.shapes[:0] = filter(self._is_shown, shapes_of(template))
        self.painted = [
            (depth, shape)
            for depth, shape in enumerate(self.shapes)
            if self._is_shown(shape) and _is_painted(shape)
        ]
        is_animated = slide.root.find("timing//spTgt") is not None  # A cover may go away.
        self.covers = [
            (depth, shape.box)
            for depth, shape in self.painted
            if shape.box and shape.element.xpath(_UPRIGHT) and _is_opaque(shape) and not is_animated
        ][-_MAX_COVERS:]

    def text(self, authors: dict[str, str]) -> str:
        ordered = sorted(enumerate(self.shapes), key=lambda each: each[1].order)
        texts = [self._shape(depth, shape) for depth, shape in ordered]
        notes = self.slide.related("notesSlide").root.xpath(".//sp[*/nvPr/ph/@type='body']/txBody")
        texts += [self._body(body, [], lambda _: False) for body in notes]
        for comment in self.slide.related("comments").root.iter("cm", "reply"):
            said = comment.findtext("text") or self._body(
                first(comment, "txBody"), [], lambda _: False
            )
            texts.append(comment_by(authors.get(comment.get("authorId")), said))
        return "\n\n".join(text.strip("\n") for text in texts if text.strip())

    def _is_shown(self, shape: Shape) -> bool:
        return not shape.is_hidden and (not shape.box or shape.box.touches(self.area))

    def _shape(self, depth: int, shape: Shape) -> str:
        element, part = shape.element, shape.part
        if cause := self._why_unseen(depth, shape):
            if element.xpath(_HAS_CONTENT):
                self.content.places[cause] += 1
            return ""
        for found in element.iter("tbl", "chart", "relIds", "oleObj"):
            if found.tag == "tbl":
                return table([*map(self._cell, row.iterfind("tc"))] for row in found.iter("tr"))
            if found.tag == "chart":
                return graphics.chart(part.target(found.get("r-id")))
            if found.tag == "relIds":
                return graphics.smart_art(part.target(found.get("r-dm")))
            if text := graphics.embedded(part.target(found.get("r-id")), self.content):
                return text
            break
        links = element.xpath(".//blip/@r-embed | .//blip[not(@r-embed)]/@r-link")[:1]
        picture = "".join(self.content.picture(part.target(link).data) for link in links)
        lists = [first(each, "txBody/lstStyle") for each in (element, *shape.models)]
        is_lost = cache(partial(self._blends, depth))
        return picture + self._body(first(element, "txBody"), lists, is_lost)

    def _blends(self, depth: int, colour: Colour) -> bool:
        """Say whether all that may be behind a shape's text has the text's own colour."""
        shape = self.shapes[depth]
        if _is_painted(shape):
            return blends(colour, self._fill(shape))
        below = takewhile(lambda each: each[0] < depth, self.painted)
        return blends(colour, self.palette.paper) and all(
            blends(colour, self._fill(other))
            for _, other in below
            if not (shape.box and other.box) or shape.box.touches(other.box)
        )

    def _fill(self, shape: Shape) -> Colour | None:
        return self.palette.filled(first(shape.element, "spPr"), None)

    def _why_unseen(self, depth: int, shape: Shape) -> str:
        if not self._is_shown(shape):
            return "a hidden shape" if shape.is_hidden else "a shape off the slide"
        if (box := shape.box) and any(each > depth and c.holds(box) for each, c in self.covers):
            return "a shape that another covers"
        return ""

    def _cell(self, cell: Element) -> str:
        if is_true(cell.get("hMerge")) or is_true(cell.get("vMerge")):
            return ""
        fill = self.palette.filled(first(cell, "tcPr"), None)
        return self._body(first(cell, "txBody"), [], partial(blends, fill))

    def _body(self, body: Element, lists: list[Element], is_lost: Blends) -> str:
        lines, counts = [], dict[int, int]()
        for paragraph in body.iterfind("p"):
            level = whole(first(paragraph, "pPr").get("lvl"))
            styles = [first(paragraph, "pPr"), *(first(s, f"lvl{level + 1}pPr") for s in lists)]
            defaults = [first(style, "defRPr") for style in styles]
            runs = (self._run(run, defaults, is_lost) for run in paragraph)
            if (line := self.content.settled("".join(runs))).strip() or paragraph.findtext("r/t"):
                label = _label(styles, level, counts)
                line = f"{label} {line}".strip() if line.strip() else ""
            lines.append(line)
        return "\n".join(lines)

    def _run(self, run: Element, defaults: list[Element], is_lost: Blends) -> str:
        if run.tag not in ("r", "fld"):
            return {"br": "\n"}.get(run.tag) or " ".join(map(equation, run.iter("oMath")))
        own = first(run, "rPr")
        text = in_font(run.findtext("t") or "", first(own, "latin").get("typeface"))
        font = first(own, "sym").get("typeface")
        text = re.sub("[\uf020-\uf0ff]+", lambda match: in_font(match[0], font), text)
        strike = next(filter(None, (each.get("strike") for each in (own, *defaults))), "noStrike")
        if strike != "noStrike":
            return omitted(text, STRUCK)
        colour = self.palette.colour(first(own, "solidFill"))
        is_plain = not own.xpath("highlight | hlinkClick | effectLst/* | ln/solidFill")
        if colour and is_plain and is_lost(colour):
            return omitted(text, BLENDED)
        return shifted(text, whole(own.get("baseline", "").rstrip("%")))


def _is_painted(shape: Shape) -> bool:
    return any(map(is_painted, (shape.element, *shape.models)))


def _is_opaque(shape: Shape) -> bool:
    """A shape with no fill of its own has that of its style, as a new rectangle does."""
    own = shape.element.xpath("spPr/*[contains(name(), 'Fill')]")
    fill = own[0] if own else first(shape.element, "style/fillRef")
    is_filled = fill.tag in ("solidFill", "gradFill") or fill.get("idx", "0") != "0"
    return shape.element.tag == "sp" and is_filled and not fill.xpath(".//alpha | .//alphaMod")


def _label(styles: list[Element], level: int, counts: dict[int, int]) -> str:
    """Count a paragraph, and return its number if its list is numbered."""
    found = (each for style in styles for each in style.xpath("buAutoNum | buNone | buChar"))
    rule = next(found, NOTHING)
    is_numbered = rule.tag == "buAutoNum"
    for ended in [each for each in counts if each >= level + is_numbered]:
        del counts[ended]
    if not is_numbered:
        return ""
    counts[level] = counts.get(level, 0) + 1
    kind = rule.get("type", "")
    form = next((form for name, form in _PUNCTUATION.items() if kind.endswith(name)), "{}.")
    number = counts[level] + whole(rule.get("startAt"), 1) - 1
    return form.format(numeral(number, _NUMERALS.get(kind[:7], "1")))
