"""Finds the colours of a slide. None stands for a colour that is not plain, or not known."""

from mlxq_documents.office.content import WHITE, Colour, colour_of
from mlxq_documents.office.package import NOTHING, Element, Part, first

_FILLS = "solidFill | gradFill | blipFill | pattFill | grpFill | noFill"


class Palette:
    def __init__(self, slide: Part, layout: Part, master: Part) -> None:
        self._theme = first(master.related("theme").root, "themeElements")
        self._names = dict(first(master.root, "clrMap").attrib)
        self.paper: Colour | None = WHITE
        for part in (master, layout, slide):
            self._names |= first(part.root, "clrMapOvr/overrideClrMapping").attrib
        for part in (master, layout, slide):
            if (own := part.root.find("cSld/bg/bgPr")) is not None:
                self.paper = self.filled(own, WHITE)
            elif (named := part.root.find("cSld/bg/bgRef")) is not None:
                self.paper = self.colour(named) if named.get("idx") == "1001" else None

    def colour(self, holder: Element) -> Colour | None:
        found = first(holder, "*")
        if len(found):  # It is made lighter, darker or transparent.
            return None
        if found.tag == "schemeClr":
            name = self._names.get(found.get("val"), found.get("val"))
            colours = {each.tag: each for each in first(self._theme, "clrScheme")}
            found = first(colours.get(name, NOTHING), "*")
        return colour_of(found.get("lastClr") or found.get("val"))

    def filled(self, properties: Element, behind: Colour | None) -> Colour | None:
        for fill in properties.xpath(_FILLS):
            if fill.tag != "noFill":
                return self.colour(fill) if fill.tag == "solidFill" else None
        return behind


def is_painted(shape: Element) -> bool:
    """Say whether a shape hides what is behind it."""
    if fills := first(shape, "spPr").xpath(_FILLS):
        return bool(shape.tag == "pic" or fills[0].tag != "noFill")
    has_style = first(shape, "style/fillRef").get("idx", "0") != "0"
    return shape.tag in ("pic", "graphicFrame") or has_style
