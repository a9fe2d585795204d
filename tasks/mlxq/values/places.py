"""Keeps a value's places in order, so that a leaf need not look at all of them to choose one."""

import bisect
import itertools
from collections.abc import Container, Iterable
from typing import NamedTuple

from mlxq.values import Span

MAX_PLACES = 64
"""A value is cited at the best of its first so many places, and one more for each that is taken."""
FULL_SEARCHES = 16
"""Once so many fields have had one value, the next ones see only `MAX_PLACES` of its places."""


class Place(NamedTuple):
    source: str
    start: int
    end: int


class _Entry(NamedTuple):
    start: int
    number: int
    """Of two places that are equally good, the one that was found first wins."""
    place: Place


class Places:
    """The places of one value in one text. All the leaves that have this value share them."""

    def __init__(self, source: str, spans: Iterable[Span], taken: Container[Place]) -> None:
        self._unread = (Place(source, *span) for span in spans)
        self._taken = taken
        self._all: list[_Entry] = []
        self._free: list[_Entry] = []
        """A place that is taken leaves this list when a search comes upon it."""
        self._searches = 0

    def read(self, count: int) -> int:
        """Find up to so many places in all, and return how many there are."""
        for place in itertools.islice(self._unread, max(0, count - len(self._all))):
            entry = _Entry(place.start, len(self._all), place)
            bisect.insort(self._all, entry)
            bisect.insort(self._free, entry)
        return len(self._all)

    def around(self, start: int) -> list[Place]:
        """Return the nearest free place on each side of an offset or, if none is free, any."""
        while self._free:
            near = _neighbours(self._free, start)
            taken = [at for at in near if self._free[at].place in self._taken]
            if not taken:
                return _as_found(self._free[at] for at in near)
            del self._free[taken[0]]
        return _as_found(self._all[at] for at in _neighbours(self._all, start))

    def first(self) -> list[Place]:
        """Return the free places from the start of the text or, if none is free, any."""
        self._searches += 1
        count = len(self._all) if self._searches <= FULL_SEARCHES else MAX_PLACES
        while self._free:
            free = [each for each in self._free[:count] if each.place not in self._taken]
            self._free[:count] = free
            if free:
                return _as_found(free)
        return _as_found(self._all[:count])


def _neighbours(entries: list[_Entry], start: int) -> list[int]:
    after = bisect.bisect_left(entries, (start,))
    before = [bisect.bisect_left(entries, (entries[after - 1].start,))] if after else []
    return [*before, after] if after < len(entries) else before


def _as_found(entries: Iterable[_Entry]) -> list[Place]:
    return [each.place for each in sorted(entries, key=lambda each: each.number)]
