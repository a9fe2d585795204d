"""Finds how Word formats a run or a paragraph, through its styles."""

from functools import cache

from mlxq_documents.office.content import WHITE, Colour, colour_of
from mlxq_documents.office.package import NOTHING, Element, first, is_on, is_true, value

_HIGHLIGHTS = {"white": WHITE, "black": (0, 0, 0), "yellow": (255, 255, 0), "red": (255, 0, 0)}

Settings = dict[str, Element]
"""The children of `rPr` or `pPr`, by their tags."""


class Styles:
    def __init__(self, root: Element) -> None:
        self._styles = {style.get("styleId"): style for style in root.iterfind("style")}
        self._defaults = _settings(first(root, "docDefaults/rPrDefault/rPr"))
        plain = root.iterfind("style[@type='paragraph']")
        self._normal = next((s.get("styleId") for s in plain if is_true(s.get("default"))), "")
        self._inherited = cache(self._inherit)
        self.shades = cache(self._shades)

    def chain(self, name: str) -> dict[str, Element]:
        """Return a style, and then those that it is based on."""
        found: dict[str, Element] = {}
        while name in self._styles and name not in found:
            found[name] = self._styles[name]
            name = value(found[name], "basedOn")
        return found

    def name_of(self, paragraph: Element) -> str:
        return value(paragraph, "pPr/pStyle", self._normal)

    def of_paragraph(self, paragraph: Element) -> Settings:
        return self._inherited(self.name_of(paragraph), "pPr") | _settings(first(paragraph, "pPr"))

    def of_run(self, own: Element, paragraph_style: str) -> Settings:
        outer = self._inherited(paragraph_style, "rPr")
        inner = self._inherited(value(own, "rStyle"), "rPr")
        # If both styles turn one of these on, Word turns it off.
        twice = {t: NOTHING for t in ("strike", "vanish") if has(outer, t) and has(inner, t)}
        found = self._defaults | outer | inner | twice | _settings(own)
        if "ascii" not in found.get("rFonts", NOTHING).attrib:
            found.pop("rFonts", None)
        return found

    def _inherit(self, name: str, kind: str) -> Settings:
        found: Settings = {}
        for style in self.chain(name).values():
            found = _settings(first(style, kind)) | found
        return found

    def _shades(self, name: str) -> bool:
        """Say whether a table's style gives any of its cells a colour."""
        shadings = (each for style in self.chain(name).values() for each in style.iter("shd"))
        return any(shaded(each, WHITE) != WHITE for each in shadings)


def _settings(properties: Element) -> Settings:
    return {child.tag: child for child in properties}


def has(settings: Settings, tag: str) -> bool:
    return is_on(settings.get(tag, NOTHING))


def setting(settings: Settings, tag: str) -> str:
    return str(settings.get(tag, NOTHING).get("val", ""))


def shaded(shading: Element, behind: Colour | None) -> Colour | None:
    """Return the background under a `shd` element, or None if it is a pattern or not known."""
    if shading.get("themeFill") and not colour_of(shading.get("fill")):
        return None
    if (pattern := shading.get("val", "clear")) == "solid":
        return colour_of(shading.get("color"))
    return (colour_of(shading.get("fill")) or behind) if pattern in ("clear", "nil") else None


def ink_of(run: Settings) -> Colour | None:
    """Return the colour of a run's letters, or None if an effect may show them in any colour."""
    is_plain = not any(has(run, tag) for tag in ("outline", "shadow", "emboss", "imprint"))
    effects = (run.get(tag, NOTHING) for tag in ("textOutline", "textFill", "glow"))
    is_painted = any(each.xpath("solidFill | gradFill | srgbClr | schemeClr") for each in effects)
    return colour_of(setting(run, "color")) if is_plain and not is_painted else None


def behind_run(run: Settings, behind: Colour | None) -> Colour | None:
    if (highlight := setting(run, "highlight")) not in ("", "none"):
        return _HIGHLIGHTS.get(highlight)
    return shaded(run.get("shd", NOTHING), behind)
