"""An index of one text, which finds the places of a value in any spelling that it may have."""

import bisect
import contextlib
import datetime
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from decimal import Decimal
from typing import Any

from mlxq.values import Span
from mlxq.values.labels import names_a_year
from mlxq.values.places import Place, Places
from mlxq.values.printed import read
from mlxq.values.source import Source
from mlxq.values.words import Words

_ISO = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)?T?(?P<time>\d\d:\d\d(:\d\d(\.\d+)?)?)?(Z|[+-]\d\d:\d\d)?"
)
_AMOUNT = re.compile(r"-?[$€\xa3]?\d[\d.,]*[.,]\d\d?(?: ?€)?")

_Moment = tuple[datetime.date | None, datetime.time | None]


class Index:
    """The text is searched for its words, numbers and dates only once one is needed."""

    def __init__(self, name: str, text: str, locale: str | None, taken: Container[Place]) -> None:
        self._name = name
        self._text = text
        self._locale = locale
        self._taken = taken
        self._places: dict[Hashable, Places] = {}

    def exact(self, value: Any, key: str) -> Places | None:
        if type(value) in (int, float):
            number = Decimal(str(value))
            is_year = type(value) is int and names_a_year(key)
            return self._shared((number, is_year), self._of_number(self._values, number, is_year))
        if isinstance(value, str):
            # As a string too, 45.00 is not -45.00.
            spans = self._words.exact(value)
            spans = self._with_sign_of(value, spans) if _AMOUNT.fullmatch(value) else spans
            return self._shared(("exact", value), spans)
        return None

    def inexact(self, value: Any, key: str) -> Places | None:
        """Return the places of a string in another spelling, or of a number in words."""
        if type(value) in (int, float):
            number = Decimal(str(value))
            return self._shared(("spelled", number), self._of_number(self._spelled, number, False))
        if not isinstance(value, str) or not value:
            return None
        if (iso := _ISO.fullmatch(value)) and (iso["date"] or iso["time"]):
            with contextlib.suppress(ValueError):
                day = datetime.date.fromisoformat(iso["date"]) if iso["date"] else None
                clock = datetime.time.fromisoformat(iso["time"]) if iso["time"] else None
                return self._of_moment(day, clock)
            return None
        is_number = re.fullmatch(r"-?\d[\d.,]*[.,]\d+", value)
        spans = self._of_amount(value) if is_number else self._words.inexact(value)
        return self._shared(("inexact", value), spans)

    def line(self, at: int) -> int:
        return bisect.bisect_left(self._line_ends, at)

    def text_of_line(self, number: int) -> str:
        ends = self._line_ends
        start = ends[number - 1] + 1 if number else 0
        return self._text[
            start : min(ends[number] if number < len(ends) else len(self._text), start + 500)
        ]

    def distance(self, last: Place, place: Place) -> int:
        """Another line counts as further, and an earlier line or another text as further still."""
        gap, is_here = abs(place.start - last.start), last.source == self._name
        if is_here and self.line(last.start) == self.line(place.start):
            return gap
        return 1000 + gap + (0 if is_here and place.start > last.start else len(self._text))

    def _shared(self, key: Hashable, spans: Iterable[Span]) -> Places:
        """`spans` must be lazy, since only the first leaf with a key reads them."""
        if key not in self._places:
            self._places[key] = Places(self._name, spans, self._taken)
        return self._places[key]

    def _of_number(
        self, values: "_Values | None", number: Decimal, is_year: bool
    ) -> Iterator[Span]:
        if values:
            yield from values.numbers.get(number, ())
            yield from values.years.get(number, ()) if is_year else ()

    def _with_sign_of(self, amount: str, spans: Iterable[Span]) -> Iterator[Span]:
        ends = sorted(end for _, end in self._of_amount(amount))
        for start, end in spans:
            at = bisect.bisect(ends, start)
            if at < len(ends) and ends[at] <= end + 1:
                yield start, end

    def _of_amount(self, text: str) -> Iterator[Span]:
        for each in read(text, "number", self._locale).likely:
            yield from self._values.numbers.get(Decimal(str(each)), ())

    def _of_moment(self, day: datetime.date | None, clock: datetime.time | None) -> Places | None:
        values = self._values if self._values.of_moment(day, clock)[1] else self._spelled
        return self._shared(*values.of_moment(day, clock)) if values else None

    @functools.cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self._text)]

    @functools.cached_property
    def _words(self) -> Words:
        return Words(self._text)

    @functools.cached_property
    def _values(self) -> "_Values":
        return _Values(Source(self._text, self._locale))

    @functools.cached_property
    def _spelled(self) -> "_Values | None":
        spelled = self._values.source.in_words
        return _Values(spelled) if spelled else None


class _Values:
    """The spans of a text's numbers, dates and times, by each value that they can stand for."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def of_moment(
        self, day: datetime.date | None, clock: datetime.time | None
    ) -> tuple[_Moment, list[Span]]:
        """Return what is found, and where. A date will do if its time is elsewhere, or midnight."""
        if clock is not None and (day, clock) in self._moments:
            return (day, clock), self._moments[day, clock]
        if clock in (None, datetime.time()) or (None, clock) in self._moments:
            return (day, None), self._days.get(day, [])
        return (day, clock), []

    @functools.cached_property
    def numbers(self) -> dict[Decimal, list[Span]]:
        spans = defaultdict(list)
        for each in self.source.numbers:
            for value in {*each.likely, *each.unlikely}:
                spans[value].append(self.source.span(each))
        return spans

    @functools.cached_property
    def years(self) -> dict[Decimal, list[Span]]:
        spans = defaultdict(list)
        for day in self.source.dates:
            if day.has_year and day.is_marked:
                spans[Decimal(day.likely[0].year)].append(self.source.span(day))
        return spans

    @functools.cached_property
    def _days(self) -> dict[datetime.date | None, list[Span]]:
        spans: dict[datetime.date | None, list[Span]] = defaultdict(list)
        for day in self.source.dates:
            for value in {*day.likely, *day.unlikely}:
                spans[value].append(self.source.span(day))
        return spans

    @functools.cached_property
    def _moments(self) -> dict[_Moment, list[Span]]:
        """The spans of each time, and of each date with a time beside it."""
        source, spans = self.source, defaultdict[_Moment, list[Span]](list)
        for clock in source.times:
            for time in clock.likely:
                spans[None, time.replace(tzinfo=None)].append(source.span(clock))
        for day in source.dates:
            for clock in source.times_beside(day):
                for date, time in itertools.product({*day.likely, *day.unlikely}, clock.likely):
                    spans[date, time.replace(tzinfo=None)].append(source.span(day, clock))
        return spans
