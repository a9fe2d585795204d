"""Finds where its source holds each leaf of an answer. The model has no part in it."""

import contextlib
import datetime
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from mlxq.result import Citation, Path, leaves_of, pointer_of
from mlxq.values import Found
from mlxq.values.dates import find_dates, find_times
from mlxq.values.numbers import find_numbers
from mlxq.values.printed import read
from mlxq.values.words import Span, Words

MAX_PLACES = 64
"""A value is cited at the best of its first so many places."""

_ISO = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)?T?(?P<time>\d\d:\d\d(:\d\d(\.\d+)?)?)?(Z|[+-]\d\d:\d\d)?"
)


class Place(NamedTuple):
    source: str
    start: int
    end: int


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
    sources = {name: _Source(text, locale) for name, text in texts.items()}
    found: dict[str, Place | None] = {}
    taken: dict[Place, None] = {}

    def rank(place: Place, path: Path) -> tuple[bool | int, ...]:
        """Prefer a place that no leaf has taken, near the list's last leaf, or after the key."""
        label = next((key for key in reversed(path) if isinstance(key, str)), "")
        is_listed = any(isinstance(key, int) for key in path)
        last = next(reversed(taken), None) if is_listed else None
        distance = _distance(last, place, texts[place.source]) if last else 0
        return place in taken, distance, not is_labelled(texts[place.source], place, label)

    for path, value in leaves_of(answer):
        found[pointer_of(path)] = None
        for find in (_Source.exact, _Source.inexact):
            spans = ((n, span) for n, source in sources.items() for span in find(source, value))
            free = (Place(n, *span) for n, span in spans)
            if places := list(itertools.islice(free, MAX_PLACES + len(taken))):
                best = found[pointer_of(path)] = min(places, key=functools.partial(rank, path=path))
                taken.pop(best, None)
                taken[best] = None
                break
    return found


def _distance(last: Place, place: Place, text: str) -> int:
    """Return 0 on the same line, and otherwise more for what comes before than for what follows."""
    low, high = sorted((last.start, place.start))
    if last.source == place.source and text.find("\n", low, high) < 0:
        return high - low
    is_later = last.source == place.source and place.start > last.start
    return 1000 + high - low + (0 if is_later else len(text))


def is_labelled(text: str, place: Place, key: str) -> bool:
    """Return whether a word of a field's key comes shortly before a place, on its line."""
    before = f"{place.source} {text[max(0, place.start - 60) : place.start]}".rpartition("\n")[2]
    return any(word in before.casefold() for word in re.findall(r"[^\W_]{3,}", key.casefold()))


class _Source:
    """A text, which is searched for its words, numbers and dates only once one is needed."""

    def __init__(self, text: str, locale: str | None) -> None:
        self._text = text
        self._locale = locale

    def exact(self, value: Any) -> Iterator[Span]:
        if type(value) in (int, float):
            yield from self._numbers.get(Decimal(str(value)), ())
        elif isinstance(value, str):
            yield from self._words.exact(value)

    def inexact(self, value: Any) -> Iterator[Span]:
        """Yield the places of a string in another spelling."""
        if not isinstance(value, str) or not value:
            return
        if (iso := _ISO.fullmatch(value)) and (iso["date"] or iso["time"]):
            with contextlib.suppress(ValueError):
                yield from self._moments(iso["date"], iso["time"])
        elif re.fullmatch(r"-?\d[\d.,]*[.,]\d+", value):
            for number in read(value, "number", self._locale).likely:
                yield from self.exact(number)
        else:
            yield from self._words.inexact(value)

    def _moments(self, date: str | None, time: str | None) -> list[Span]:
        days = _holding(self._dates, datetime.date.fromisoformat(date)) if date else []
        clock = datetime.time.fromisoformat(time or "00:00")
        times = [
            (each.start, each.end)
            for each in find_times(self._text, self._dates)
            if clock in (value.replace(tzinfo=None) for value in each.likely)
        ]
        if not date or not time:
            return days if date else times
        both = [(min(a, c), max(b, d)) for a, b in days for c, d in times if max(c - b, a - d) < 12]
        return both or (days if times or clock == datetime.time() else [])

    @functools.cached_property
    def _words(self) -> Words:
        return Words(self._text)

    @functools.cached_property
    def _dates(self) -> list[Found[datetime.date]]:
        return find_dates(self._text, self._locale)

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


def _holding(found: list[Found[Any]], value: Any) -> list[Span]:
    return [(each.start, each.end) for each in found if value in each.likely + each.unlikely]
