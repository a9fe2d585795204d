"""Chooses short stretches of a long text to read again, for the fields that are still in doubt.

A model that overlooks one sentence among a thousand tokens often finds it among a hundred.
"""

import itertools
import re
from typing import NamedTuple

from mlxq.result import Path

BEFORE, AFTER = 80, 280
"""A look has up to this many characters on each side of the words that it is for."""
MOST_FOR_A_FIELD = 3
MOST = 24
_MENTIONS = 200
_FIELDS = 200
"""Each name costs a pass over the text, and an object with free keys may have thousands."""


class Look(NamedTuple):
    path: Path
    span: tuple[int, int]


def closer_looks(text: str, spans: list[tuple[int, int]], doubts: list[Path]) -> list[Look]:
    """Return the stretches around each field's own name, unless the parts are short already."""
    if spans[0][1] - spans[0][0] < 2 * (BEFORE + AFTER):
        return []
    first, last = spans[0][0], spans[-1][1]
    looks = []
    for path in filter(None, doubts[:_FIELDS]):
        words = re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+", str(path[-1]))
        name = re.compile(r"\b" + r"[\W_]{0,3}".join(words) + r"\b", re.IGNORECASE)
        found = itertools.islice(name.finditer(text, first, last), _MENTIONS if words else 0)
        # A term is most often set where a figure or a colon follows its name.
        ranked = sorted(
            found, key=lambda at: not re.search(r"[\d:]", text[at.end() : at.end() + 80])
        )
        for at in ranked[:MOST_FOR_A_FIELD]:
            looks.append(Look(path, _around(text, at, first, last)))
    return looks[:MOST]


def _around(text: str, at: re.Match[str], first: int, last: int) -> tuple[int, int]:
    """Start with the name's own sentence, and cut no word, which could leave half of a number."""
    start, end = max(first, at.start() - BEFORE), min(last, at.end() + AFTER)
    before = text[start : at.start()]
    opening = re.match(r"(?s).*(\n|[.!?]\s)", before) or (
        start > first and re.match(r"\S*", before)
    )
    closing = re.search(r"\s\S{0,40}\Z", text[start:end]) if end < last else None
    return start + (opening.end() if opening else 0), start + closing.start() if closing else end
