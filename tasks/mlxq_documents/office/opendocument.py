"""Reads an OpenDocument text as one page, and each slide of a presentation as a page."""

from lxml import etree

from mlxq_documents.office.content import WHITE, Colour, Content, hidden_slides
from mlxq_documents.office.opendocument_styles import filled, points
from mlxq_documents.office.opendocument_text import SHAPES, Place, Text
from mlxq_documents.office.package import NOTHING, Element, Package, first
from mlxq_documents.pages import ENCRYPTED, Page, Pages, Reader, Unreadable, require_few_pages


def opendocument_pages(data: bytes, read: Reader) -> Pages:
    package, content = Package(data), Content(read)
    if b"encryption-data" in package.part("META-INF/manifest.xml").data:
        raise Unreadable(ENCRYPTED)
    if not package.part("content.xml"):
        raise Unreadable("it is damaged: its main part is missing")
    document = _Document(package, content)
    if (text := document.root.find("body/text")) is not None:
        yield content.page(document.whole_text(text))
    else:
        yield from document.slides()
    yield from content.rest()


class _Document:
    def __init__(self, package: Package, content: Content) -> None:
        self.content = content
        self.root, self.common = package.part("content.xml").root, package.part("styles.xml").root
        self.body = Text(package, self.root, content)
        self.margins = Text(package, self.common, content)
        self.masters = {each.get("name"): each for each in self.common.iter("master-page")}

    def whole_text(self, body: Element) -> str:
        names = {each.get("style-name") for each in body.iter("p", "h", "table")}
        used = {"Standard"} | {
            self.body.styles.settings(family, name, ".").get("master-page-name")
            for name in names
            for family in ("paragraph", "table")
        }
        used |= {self.masters.get(name, NOTHING).get("next-style-name") for name in used}
        masters = [master for name, master in self.masters.items() if name in used]
        papers = {filled(dict(self._layout(master).attrib), WHITE) for master in masters} or {WHITE}
        backdrops = ".//*[@run-through='background'] | .//background-image[@href]"
        has_backdrop = self.root.xpath(backdrops) or self.common.xpath(backdrops)
        place = Place(None if has_backdrop or len(papers) > 1 else papers.pop())
        headers, footers = (
            dict.fromkeys(
                self.margins.within(margin, place)
                for master in masters
                for margin in master
                if margin.tag.startswith(kind) and margin.get("display") != "false"
            )
            for kind in ("header", "footer")
        )
        return "\n\n".join([*headers, self.body.within(body, place), *self.body.notes, *footers])

    def slides(self) -> Pages:
        slides, hidden = self.root.findall("body/*/page"), []
        require_few_pages(len(slides))
        for number, slide in enumerate(slides, 1):
            style = self.body.styles.settings(
                "drawing-page", slide.get("style-name"), "drawing-page"
            )
            if style.get("visibility") == "hidden":
                hidden.append(number)
                yield Page("")  # The slides after it keep their numbers.
            else:
                yield self.content.page(self._slide(slide, style))
        yield from hidden_slides(hidden)

    def _slide(self, slide: Element, style: dict[str, str]) -> str:
        master = self.masters.get(slide.get("master-page-name"), NOTHING)
        fixed = [each for each in master if each.tag in SHAPES and not each.get("class")]
        if style.get("background-objects-visible") == "false":
            fixed = []
        shapes = [(self.margins, each) for each in fixed] + [(self.body, each) for each in slide]
        base = self.margins.styles.settings(
            "drawing-page", master.get("style-name"), "drawing-page"
        )
        paper: Colour | None = filled(style, filled(base, WHITE))
        if any(each.tag in SHAPES and each.find("text-box") is None for _, each in shapes):
            paper = None  # Text may stand on another shape.
        texts = []
        for text, shape in sorted(shapes, key=lambda each: _corner(each[1])):
            if not _is_outside(shape, self._layout(master)):
                texts.append(text.of(shape, Place(paper)))
            elif etree.tostring(shape, method="text", encoding=str).strip() or shape.xpath(
                "*/@href"
            ):
                self.content.places["a shape off the slide"] += 1
        notes = slide.iterfind("notes/frame[@class='notes']")
        texts += [*(self.body.of(each, Place(None)) for each in notes), *self.body.notes]
        self.body.notes = []
        return "\n\n".join(text.strip("\n") for text in texts if text.strip())

    def _layout(self, master: Element) -> Element:
        layout = self.margins.styles.named("page-layout", master.get("page-layout-name"))
        return first(layout, "page-layout-properties")


def _corner(shape: Element) -> tuple[float, float]:
    if shape.tag == "g":
        return min((_corner(each) for each in shape if each.tag in SHAPES), default=(0, 0))
    return points(shape.get("y")) or 0, points(shape.get("x")) or 0


def _is_outside(shape: Element, layout: Element) -> bool:
    if shape.tag == "g":
        return all([_is_outside(each, layout) for each in shape if each.get("width")] or [False])
    for start, size in (("x", "width"), ("y", "height")):
        low, length = points(shape.get(start)), points(shape.get(size))
        end = points(layout.get(f"page-{size}"))
        if low and length and end and (low > end or low + length < 0):
            return True
    return False
