"""Finds the shapes of a slide, and where each of them stands."""

from collections.abc import Iterator
from typing import NamedTuple

from mlxq_documents.office.package import NOTHING, Element, Part, first, is_true, whole

_FRAMES = "xfrm | spPr/xfrm | grpSpPr/xfrm"
_KINDS = {"ctrTitle": "title", "subTitle": "body", "obj": "body"}


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def touches(self, other: "Box") -> bool:
        across = self.left <= other.right and other.left <= self.right
        return across and self.top <= other.bottom and other.top <= self.bottom

    def holds(self, other: "Box") -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom


class Shape(NamedTuple):
    element: Element
    part: Part
    models: list[Element]
    """A placeholder inherits from these shapes of its layout and its master."""
    box: Box | None
    order: tuple[float, ...]
    """Shapes are read from the top down, and those of a group stay together."""
    is_hidden: bool


def shapes_of(part: Part, *templates: Part) -> Iterator[Shape]:
    """Yield shapes from the back to the front. A template's own placeholders are never shown."""

    def within(group: Element, outer: Shape, frames: list[Element]) -> Iterator[Shape]:
        for element in group:
            if element.tag == "AlternateContent":
                yield from within(first(element, "*"), outer, frames)
            if element.tag not in ("sp", "pic", "grpSp", "graphicFrame", "cxnSp"):
                continue
            if (slot := element.find("*/nvPr/ph")) is not None and not templates:
                continue
            models = [] if slot is None else _models(slot, *templates)
            found = (x for each in (element, *models) for x in each.xpath(_FRAMES))
            box = _box(frame := next(found, NOTHING), frames)
            order = (*outer.order, *((box.top, box.left) if box else (0, 0)))
            is_hidden = outer.is_hidden or is_true(first(element, "*/cNvPr").get("hidden"))
            shape = Shape(element, part, models, box, order, is_hidden)
            if element.tag == "grpSp":
                yield from within(element, shape, [frame, *frames])
            else:
                yield shape

    return within(first(part.root, "cSld/spTree"), Shape(NOTHING, part, [], None, (), False), [])


def _models(slot: Element, layout: Part, master: Part) -> list[Element]:
    def kind(each: Element) -> str:
        return str(_KINDS.get(name := each.get("type", "obj"), name))

    slots = [each for each in layout.root.iter("ph") if each.get("idx") == slot.get("idx")][:1]
    slots += [each for each in master.root.iter("ph") if kind(each) == kind(slot)][:1]
    return [each.getparent().getparent().getparent() for each in slots]


def _box(frame: Element, groups: list[Element]) -> Box | None:
    """A group has coordinates of its own, which it stretches over its box."""
    if frame.find("off") is None:
        return None
    spans = []
    for start, size in (("x", "cx"), ("y", "cy")):
        low: float = whole(first(frame, "off").get(start))
        length: float = whole(first(frame, "ext").get(size))
        for group in groups:
            inner = whole(first(group, "chExt").get(size))
            scale = whole(first(group, "ext").get(size)) / inner if inner else 1
            low = (low - whole(first(group, "chOff").get(start))) * scale
            low, length = low + whole(first(group, "off").get(start)), length * scale
        spans.append((low, low + length))
    (left, right), (top, bottom) = spans
    if round(whole(frame.get("rot")) / 5_400_000) % 2:  # It is turned on its side.
        by = (right - left - bottom + top) / 2
        return Box(left + by, top - by, right - by, bottom + by)
    return Box(left, top, right, bottom)
