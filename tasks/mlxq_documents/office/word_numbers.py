"""Counts numbered paragraphs as Word does. A file holds the rules, and not the numbers."""

import re
from collections import defaultdict
from functools import cache

from mlxq_documents.office.numerals import numeral
from mlxq_documents.office.package import NOTHING, Element, first, is_on, value, whole
from mlxq_documents.office.symbols import bullet, in_font
from mlxq_documents.office.word_styles import Styles

LEVELS = 9


class Numbering:
    def __init__(self, root: Element, styles: Styles) -> None:
        self._styles = styles
        self._lists = {each.get("numId"): each for each in root.iterfind("num")}
        self._schemes = {each.get("abstractNumId"): each for each in root.iterfind("abstractNum")}
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)
        """Lists that share a scheme go on from each other's numbers."""
        self._begun: set[tuple[str, int]] = set()
        self._levels = cache(self._find_levels)

    def label(self, paragraph: Element) -> str:
        """Count a paragraph, and return what Word prints before it."""
        styles = self._styles.chain(self._styles.name_of(paragraph))
        owners = [paragraph, *styles.values()]
        name = next(filter(None, (value(each, "pPr/numPr/numId") for each in owners)), "0")
        if name == "0" or name not in self._lists:
            return ""
        scheme, levels = self._levels(name)
        linked = {value(level, "pStyle"): str(depth) for depth, level in enumerate(levels)}
        depths = [value(paragraph, "pPr/numPr/ilvl")]
        depths += [linked.get(key) or value(each, "pPr/numPr/ilvl") for key, each in styles.items()]
        if not 0 <= (depth := whole(next(filter(None, depths), "0"))) < LEVELS:
            return ""
        counts = self._count(name, self._counts[scheme], levels, depth)
        return _printed(levels, depth, counts)

    def _count(
        self, name: str, counts: dict[int, int], levels: list[Element], depth: int
    ) -> dict[int, int]:
        for each in range(depth + 1):
            start = value(self._lists[name], f"lvlOverride[@ilvl='{each}']/startOverride")
            if start and (name, each) not in self._begun:
                counts.pop(each, None)
            self._begun.add((name, each))
            if each not in counts:
                counts[each] = whole(start or value(levels[each], "start"))
            elif each == depth:
                counts[each] += 1
        for deeper in range(depth + 1, LEVELS):
            if depth < whole(value(levels[deeper], "lvlRestart"), deeper):
                counts.pop(deeper, None)
        return counts

    def _find_levels(self, name: str) -> tuple[str, list[Element]]:
        own = self._lists[name]
        scheme = value(own, "abstractNumId")
        link = value(self._schemes.get(scheme, NOTHING), "numStyleLink")
        if (style := self._styles.chain(link).get(link)) is not None:
            linked = self._lists.get(value(style, "pPr/numPr/numId"), own)
            scheme = value(linked, "abstractNumId")
        found = [*self._schemes.get(scheme, NOTHING).iter("lvl"), *own.iter("lvl")]
        levels = {whole(level.get("ilvl")): level for level in found}
        return scheme, [levels.get(depth, NOTHING) for depth in range(LEVELS)]


def _printed(levels: list[Element], depth: int, counts: dict[int, int]) -> str:
    level = levels[depth]
    pattern, font = value(level, "lvlText"), first(level, "rPr/rFonts").get("ascii")
    if value(level, "numFmt") == "bullet":
        return bullet(pattern.strip(), font)

    def number(match: re.Match[str]) -> str:
        each = int(match[1]) - 1
        style = value(levels[each], ".//numFmt", "decimal")
        if is_on(first(level, "isLgl")) and style != "decimalZero":
            style = "decimal"
        return numeral(counts[each], style) if each in counts else ""

    return in_font(re.sub("%([1-9])", number, pattern), font)
