"""Finds where its source holds each leaf of an answer. The model has no part in it."""

import bisect
import contextlib
import datetime
import functools
import re
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from mlxq.result import Citation, leaves_of, pointer_of
from mlxq.values import Found
from mlxq.values.dates import find_dates, find_times
from mlxq.values.numbers import find_numbers
from mlxq.values.places import MAX_PLACES, Place, Places
from mlxq.values.printed import read
from mlxq.values.words import Span, Words

MAX_GAP = 11
"""A date and a time are cited as one if at most this many characters are between them."""

_ISO = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)?T?(?P<time>\d\d:\d\d(:\d\d(\.\d+)?)?)?(Z|[+-]\d\d:\d\d)?"
)

_Moment = tuple[datetime.date | None, datetime.time | None]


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
    taken: set[Place] = set()
    sources = {name: _Source(name, text, locale, taken) for name, text in texts.items()}
    found: dict[str, Place | None] = {}
    last: Place | None = None

    def rank(place: Place, near: Place | None, label: str) -> tuple[bool | int, ...]:
        """Prefer a place that no leaf has taken, near the list's last leaf, or after the key."""
        distance = sources[place.source].distance(near, place) if near else 0
        return place in taken, distance, not is_labelled(texts[place.source], place, label)

    for path, value in leaves_of(answer):
        label = next((key for key in reversed(path) if isinstance(key, str)), "")
        near = last if any(isinstance(key, int) for key in path) else None
        found[pointer_of(path)] = None
        for find in (_Source.exact, _Source.inexact):
            places, room = list[Place](), MAX_PLACES + len(taken)
            for source in sources.values():
                if room > 0 and (own := find(source, value)):
                    room -= own.read(room)
                    places += own.around(near.start) if near else own.first()
            if places:
                last = min(places, key=functools.partial(rank, near=near, label=label))
                found[pointer_of(path)] = last
                taken.add(last)
                break
    return found


def is_labelled(text: str, place: Place, key: str) -> bool:
    """Return whether a word of a field's key comes shortly before a place, on its line."""
    before = f"{place.source} {text[max(0, place.start - 60) : place.start]}".rpartition("\n")[2]
    return any(word in before.casefold() for word in re.findall(r"[^\W_]{3,}", key.casefold()))


class _Source:
    """A text, which is searched for its words, numbers and dates only once one is needed."""

    def __init__(self, name: str, text: str, locale: str | None, taken: Container[Place]) -> None:
        self._name = name
        self._text = text
        self._locale = locale
        self._taken = taken
        self._places: dict[Hashable, Places] = {}

    def exact(self, value: Any) -> Places | None:
        if type(value) in (int, float):
            number = Decimal(str(value))
            return self._shared(number, self._numbers.get(number, ()))
        if isinstance(value, str):
            return self._shared(("exact", value), self._words.exact(value))
        return None

    def inexact(self, value: Any) -> Places | None:
        """Return the places of a string in another spelling."""
        if not isinstance(value, str) or not value:
            return None
        if (iso := _ISO.fullmatch(value)) and (iso["date"] or iso["time"]):
            with contextlib.suppress(ValueError):
                return self._of_moment(iso["date"], iso["time"])
            return None
        spans: Iterable[Span]
        if re.fullmatch(r"-?\d[\d.,]*[.,]\d+", value):
            numbers = read(value, "number", self._locale).likely
            spans = (span for each in numbers for span in self._numbers.get(Decimal(str(each)), ()))
        else:
            spans = self._words.inexact(value)
        return self._shared(("inexact", value), spans)

    def distance(self, last: Place, place: Place) -> int:
        """Another line counts as further, and an earlier line or another text as further still."""
        gap, is_here = abs(place.start - last.start), last.source == self._name
        if is_here and self._line(last) == self._line(place):
            return gap
        return 1000 + gap + (0 if is_here and place.start > last.start else len(self._text))

    def _line(self, place: Place) -> int:
        return bisect.bisect_left(self._line_ends, place.start)

    def _shared(self, key: Hashable, spans: Iterable[Span]) -> Places:
        """`spans` must be lazy or ready, since only the first leaf with a key reads them."""
        if key not in self._places:
            self._places[key] = Places(self._name, spans, self._taken)
        return self._places[key]

    def _of_moment(self, date: str | None, time: str | None) -> Places:
        day = datetime.date.fromisoformat(date) if date else None
        clock = datetime.time.fromisoformat(time) if time else None
        # The date alone will do if the time stands elsewhere, or is midnight.
        is_apart = day and (day, clock) not in self._moments
        if is_apart and ((None, clock) in self._moments or clock == datetime.time()):
            clock = None
        return self._shared((day, clock), self._moments.get((day, clock), ()))

    @functools.cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self._text)]

    @functools.cached_property
    def _words(self) -> Words:
        return Words(self._text)

    @functools.cached_property
    def _dates(self) -> list[Found[datetime.date]]:
        return find_dates(self._text, self._locale)

    @functools.cached_property
    def _moments(self) -> dict[_Moment, list[Span]]:
        """The spans of each date, of each time, and of each date with a time beside it."""
        spans: dict[_Moment, list[Span]] = defaultdict(list)
        times = [
            (each.start, each.end, clock.replace(tzinfo=None))
            for each in find_times(self._text, self._dates)
            for clock in each.likely
        ]
        for start, end, clock in times:
            spans[None, clock].append((start, end))
        for date in self._dates:
            first = bisect.bisect_left(times, date.start - MAX_GAP, key=lambda time: time[1])
            last = bisect.bisect_right(times, date.end + MAX_GAP, key=lambda time: time[0])
            for day in {*date.likely, *date.unlikely}:
                spans[day, None].append((date.start, date.end))
                for start, end, clock in times[first:last]:
                    spans[day, clock].append((min(start, date.start), max(end, date.end)))
        return spans

    @functools.cached_property
    def _numbers(self) -> dict[Decimal, list[Span]]:
        """A part of a date is no number, except for its year. A dash may be no minus."""
        spans = defaultdict(list)
        in_dates: set[int] = set()
        for date in self._dates:
            if not self._text[date.start : date.end].isdecimal():
                in_dates.update(range(date.start, date.end))
                spans[Decimal(date.likely[0].year)].append((date.start, date.end))
        for each in find_numbers(self._text, self._locale, with_parts=True):
            if each.end - 1 not in in_dates:
                for value in {*each.likely, *map(abs, each.likely), *each.unlikely}:
                    spans[value].append((each.start, each.end))
        return spans
