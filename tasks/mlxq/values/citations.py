"""Finds where its source holds each leaf of an answer. The model has no part in it."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mlxq.result import Citation, Path, leaves_of, pointer_of
from mlxq.values.index import Index
from mlxq.values.labels import REACH, is_label_of
from mlxq.values.places import MAX_PLACES, Place

MAX_STARTS = 4
"""An item is tried at so many places of its most telling value."""


class _Leaf(NamedTuple):
    path: Path
    value: Any

    @property
    def key(self) -> str:
        return next((key for key in reversed(self.path) if isinstance(key, str)), "")

    @property
    def item(self) -> Path | None:
        """The path of the innermost item of a list that the leaf is, or is in."""
        ends = [at + 1 for at, key in enumerate(self.path) if isinstance(key, int)]
        return self.path[: ends[-1]] if ends else None


def citations_of(answer: Any, text: str, locale: str | None) -> dict[str, Citation | None]:
    places = find_places(answer, {"": text}, locale)
    return {
        pointer: at and Citation(start=at.start, end=at.end, quote=text[at.start : at.end])
        for pointer, at in places.items()
    }


def find_places(
    answer: Any, texts: Mapping[str, str], locale: str | None
) -> dict[str, Place | None]:
    """Return, by JSON Pointer, the place of each leaf in one of several named texts."""
    leaves = [_Leaf(*pair) for pair in leaves_of(answer)]
    search = _Search(texts, locale)
    found: dict[Path, Place | None] = {}
    items: list[tuple[Place, list[_Leaf]]] = []
    for item, group in itertools.groupby(leaves, lambda leaf: leaf.item):
        if item is None:
            found |= {leaf.path: search.take(leaf, None) for leaf in group}
        elif anchor := search.anchor(own := list(group)):
            found[anchor[0].path] = anchor[1]
            items.append((anchor[1], [leaf for leaf in own if leaf is not anchor[0]]))
    for anchor_place, others in items:
        found |= {leaf.path: search.take(leaf, anchor_place, len(others)) for leaf in others}
    return {pointer_of(leaf.path): found.get(leaf.path) for leaf in leaves}


def _is_labelled(text: str, place: Place, key: str) -> bool:
    """Return whether a word of a field's key comes shortly before a place, on its line."""
    before = text[max(0, place.start - REACH) : place.start]
    return is_label_of(key, before) or ("\n" not in before and is_label_of(key, place.source))


class _Search:
    """Gives each item of a list the line of its most telling value. Its others stay near."""

    def __init__(self, texts: Mapping[str, str], locale: str | None) -> None:
        self._texts = texts
        self._taken: set[Place] = set()
        self._indexes = {
            name: Index(name, text, locale, self._taken) for name, text in texts.items()
        }
        self._lines_of_items: set[tuple[str, int]] = set()
        self._last: Place | None = None

    def anchor(self, leaves: list[_Leaf]) -> tuple[_Leaf, Place] | None:
        """Take the place of an item's most telling value, at which most of the others stand too."""
        by_length = sorted(leaves, key=lambda e: (not isinstance(e.value, str), -len(str(e.value))))
        for leaf in by_length:
            starts, near = list[Place](), self._last
            while len(starts) < (MAX_STARTS if leaves[1:] else 1):
                places = [each for each in self._ranked(leaf, near, starts) if each not in starts]
                if not places or (starts and places[0] in self._taken):
                    break
                starts.append(near := places[0])
                if self._company(near, leaves) == len(leaves):
                    break
            if starts:
                self._last = best = max(starts, key=lambda place: self._company(place, leaves))
                self._taken.add(best)
                self._lines_of_items.add(self._line(best))
                return leaf, best
        return None

    def take(self, leaf: _Leaf, anchor: Place | None, reach: int = 0) -> Place | None:
        """A number is in many places by chance, so an item's has to be among the item's lines."""
        places = self._ranked(leaf, anchor)
        if anchor and not isinstance(leaf.value, str):
            places = [each for each in places if self._is_near(each, anchor, leaf.key, reach)]
            places.sort(key=lambda each: self._line(each) != self._line(anchor))
        elif anchor and places and self._is_anothers(places[0], anchor):
            places = []
        if places:
            self._taken.add(places[0])
        return places[0] if places else None

    def _is_anothers(self, place: Place, anchor: Place) -> bool:
        """An item that leaves out its date shares that of an item above, but never of one below."""
        is_below = place.source == anchor.source and self._line(place) > self._line(anchor)
        return is_below and self._line(place) in self._lines_of_items

    def _ranked(self, leaf: _Leaf, near: Place | None, past: Sequence[Place] = ()) -> list[Place]:
        """Prefer a place that no leaf has taken, near another, or after a word of the key."""
        places: list[Place] = []
        for find in (Index.exact, Index.inexact):
            room = MAX_PLACES + len(self._taken)
            for index in self._indexes.values():
                if room > 0 and (own := find(index, leaf.value, leaf.key)):
                    room -= own.read(room)
                    places += own.around(near.start + bool(past)) if near else own.first()
            if places:
                break

        def rank(place: Place) -> tuple[bool | int, ...]:
            distance = self._indexes[place.source].distance(near, place) if near else 0
            text = self._texts[place.source]
            return place in self._taken, distance, not _is_labelled(text, place, leaf.key)

        return sorted(places, key=rank)

    def _company(self, place: Place, leaves: list[_Leaf]) -> int:
        """Count the values of an item that stand on a place's line."""
        line = self._line(place)
        return sum(line in map(self._line, self._ranked(leaf, place)) for leaf in leaves)

    def _is_near(self, place: Place, anchor: Place, key: str, reach: int) -> bool:
        """An item may go on over lines that have figures alone, or that name its fields."""
        if place.source != anchor.source:
            return len(self._lines_of_items) == 1  # A row's other cells can describe one item.
        index = self._indexes[place.source]
        own, line = index.line(anchor.start), index.line(place.start)
        if line == own:
            return True
        between = range(line, own) if line < own else range(own + 1, line + 1)
        if len(between) > reach + 1 or any(
            (place.source, n) in self._lines_of_items for n in between
        ):
            return False
        lines = [index.text_of_line(each) for each in between]
        has_words = any(re.search(r"[^\W\d]{4}|^\s*[^\W\d][a-z]{2}", each) for each in lines)
        has_no_figures = not re.search(r"\d", index.text_of_line(own))
        is_next = len(between) == 1 and has_no_figures and line > own
        is_labelled = _is_labelled(self._texts[place.source], place._replace(source=""), key)
        return is_next or is_labelled or (not has_words and (line > own or len(between) == 1))

    def _line(self, place: Place) -> tuple[str, int]:
        return place.source, self._indexes[place.source].line(place.start)
