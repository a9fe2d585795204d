"""Chooses short stretches of a long text to read again, for the fields that are still in doubt.

A model that overlooks one sentence among a thousand tokens often finds it among a hundred.
"""

import itertools
import re
from typing import NamedTuple

from mlxq.result import Path

BEFORE, AFTER = 80, 280
"""A look has this many characters on each side of the words that it is for."""
MOST_FOR_A_FIELD = 3
MOST = 24
_MENTIONS = 200


class Look(NamedTuple):
    path: Path
    span: tuple[int, int]


def closer_looks(text: str, spans: list[tuple[int, int]], doubts: list[Path]) -> list[Look]:
    """Return the stretches around each field's own name, unless the parts are short already."""
    if spans[0][1] - spans[0][0] < 2 * (BEFORE + AFTER):
        return []
    first, last = spans[0][0], spans[-1][1]
    looks = []
    for path in filter(None, doubts):
        words = re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+", str(path[-1]))
        name = re.compile(r"\b" + r"[\W_]{0,3}".join(words) + r"\b", re.IGNORECASE)
        found = itertools.islice(name.finditer(text, first, last), _MENTIONS if words else 0)
        # A term is most often set where a figure or a colon follows its name.
        ranked = sorted(
            found, key=lambda at: not re.search(r"[\d:]", text[at.end() : at.end() + 80])
        )
        for at in ranked[:MOST_FOR_A_FIELD]:
            start, end = max(first, at.start() - BEFORE), min(last, at.end() + AFTER)
            looks.append(Look(path, _in_whole_words(text, start, end, first, last)))
    return looks[:MOST]


def _in_whole_words(text: str, start: int, end: int, first: int, last: int) -> tuple[int, int]:
    """A number that was cut in two would be read as another number."""
    stretch = text[start:end]
    opening = re.match(r"\S{0,40}\s", stretch) if start > first else None
    closing = re.search(r"\s\S{0,40}\Z", stretch) if end < last else None
    return start + (opening.end() if opening else 0), start + closing.start() if closing else end
