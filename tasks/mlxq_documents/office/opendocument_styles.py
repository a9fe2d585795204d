"""Finds the styles of an OpenDocument file, and counts its numbered paragraphs by them."""

import re
from functools import cache

from mlxq_documents.office.content import Colour, colour_of
from mlxq_documents.office.numerals import numeral
from mlxq_documents.office.package import NOTHING, Element, first, whole
from mlxq_documents.office.symbols import bullet

Settings = dict[str, str]
Counts = dict[int, int]
"""The number that a list has reached at each level, from 1."""

_POINTS = {"cm": 72 / 2.54, "mm": 72 / 25.4, "in": 72, "pt": 1, "pc": 12, "px": 0.75}


class Styles:
    """Each part has automatic styles of its own, whose names another part may use again."""

    def __init__(self, common: Element, own: Element) -> None:
        found = [*common.iterfind("styles/*"), *own.iterfind("automatic-styles/*")]
        self._styles: dict[tuple[str, str], Element] = {
            (s.get("family", s.tag), s.get("name")): s for s in found
        }
        self.outline = first(common, "styles/outline-style")
        self.settings = cache(self._settings)

    def named(self, family: str, name: str | None) -> Element:
        return self._styles.get((family, name or ""), NOTHING)

    def _settings(self, family: str, name: str | None, kind: str) -> Settings:
        """Return the properties of one kind. The kind "." gives the style's own attributes."""
        found: Settings = {}
        seen = set()
        while name and name not in seen:
            seen.add(name)
            style = self.named(family, name)
            found = dict(first(style, kind if kind == "." else f"{kind}-properties").attrib) | found
            name = style.get("parent-style-name")
        return found


def filled(settings: Settings, behind: Colour | None) -> Colour | None:
    """Return the background within a thing, or None if it is not one plain colour."""
    if (fill := settings.get("fill", "none")) != "none":
        is_plain = fill == "solid" and settings.get("opacity", "100%") == "100%"
        return colour_of(settings.get("fill-color")) if is_plain else None
    return colour_of(settings.get("background-color")) or behind


def points(length: str | None) -> float | None:
    found = re.fullmatch(rf"(-?\d*\.?\d+)({'|'.join(_POINTS)})", length or "")
    return float(found[1]) * _POINTS[found[2]] if found else None


def label(style: Element, depth: int, counts: Counts, start: str | None) -> str:
    """Count an item of a list or a heading, and return what is printed before it."""
    rules = {whole(rule.get("level")): rule for rule in style}
    for deeper in [each for each in counts if each > depth]:
        del counts[deeper]
    for each in range(1, depth + 1):
        if each not in counts:
            counts[each] = whole(rules.get(each, NOTHING).get("start-value"), 1)
        elif each == depth:
            counts[each] += 1
    counts[depth] = whole(start, counts[depth])
    rule = rules.get(depth, NOTHING)
    if character := rule.get("bullet-char"):
        font = first(rule, "text-properties")
        return bullet(character, font.get("font-family") or font.get("font-name"))

    def number(each: int) -> str:
        form = (
            "1" if rule.get("is-legal") == "true" else rules.get(each, rule).get("num-format", "")
        )
        return numeral(counts[each], form) if each in counts else ""

    if pattern := rule.get("num-list-format"):
        return re.sub(r"%(\d+)%", lambda match: number(int(match[1])), pattern)
    shown = range(max(1, depth + 1 - whole(rule.get("display-levels"), 1)), depth + 1)
    numbers = ".".join(filter(None, map(number, shown)))
    return f"{rule.get('num-prefix', '')}{numbers}{rule.get('num-suffix', '')}"
