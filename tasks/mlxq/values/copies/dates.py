"""Finds the printed date that a model's date is a copy of, and marks one that the source lacks."""

import datetime
import functools
import itertools
import re
from dataclasses import replace

from mlxq.values.copies.places import grouped, led_by
from mlxq.values.dates import Day
from mlxq.values.labels import REACH, words_of
from mlxq.values.source import Source


class DateCopies:
    def __init__(self, source: Source) -> None:
        self._source, self._text = source, source.plain.text
        self._after_key = functools.cache(self._find_after_key)

    @functools.cached_property
    def dated(self) -> list[Day]:
        """The source's whole dates, in digits or in words."""
        source = self._source.in_words or self._source
        return [each for each in source.dates if each.has_year and each.is_marked]

    def whole(self, own: Day, spelled: str) -> Day | None:
        """Find the date of the source that has the copy's text, its value, or most of either."""
        spelled = spelled.casefold()
        alike = [
            each
            for each in self._by_numbers.get(_numbers(spelled), [])
            if re.search(rf"(?<!\d){re.escape(spelled)}(?!\d)", self._spelled(each))
        ]
        same = [each for each in alike if self._spelled(each) == spelled]
        if places := same or [at for day in own.likely for at in self._by_value.get(day, [])]:
            place = min(places, key=lambda each: bool(each.reason))
            place = place if same else led_by(own, place)
            return replace(place, reason="qualified") if own.reason == "qualified" else place
        if alike:  # The copy has lost an era or a year.
            values = list(dict.fromkeys(value for each in alike for value in each.likely))
            is_one = values == alike[0].likely
            return alike[0] if is_one else replace(alike[0], likely=values, reason="miscopied")
        if places := [at for day in own.likely for at in self._by_other_value.get(day, [])]:
            return places[0]
        places = [at for day in own.likely for at in self._yearless.get((day.month, day.day), [])]
        return _with_year_of(own, places[0]) if places else None

    def instead_of(self, own: Day, key: str) -> Day | None:
        """For a date that the source lacks, return the one right after the field's key, if any."""
        place = self._after_key(key)
        return place and replace(place, likely=place.likely + own.likely, reason="miscopied")

    def holds(self, own: Day) -> bool:
        return not self._values.isdisjoint(own.likely)

    def _find_after_key(self, key: str) -> Day | None:
        words, places = words_of(key), []
        for each in self._source.dates:
            before = self._text[max(0, each.start - REACH) : each.start].rpartition("\n")[2]
            label = " ".join(re.findall(r"[^\W_]+", before)[-len(words) - 1 :])
            if (
                words
                and each.has_year
                and each.is_marked
                and words <= words_of(label)
                and each.reason != "qualified"
            ):
                places.append(each)
        return places[0] if len({each.likely[0] for each in places}) == 1 else None

    def _spelled(self, day: Day) -> str:
        return self._text[day.start : day.end].casefold()

    @functools.cached_property
    def _values(self) -> set[datetime.date]:
        return {value for each in self.dated for value in each.likely}

    @functools.cached_property
    def _by_numbers(self) -> dict[tuple[str, ...], list[Day]]:
        """The dates by each run of the numbers that they are printed with."""
        numbers = ((each, _numbers(self._spelled(each))) for each in self._source.dates)
        return grouped(
            (own[start:end], each)
            for each, own in numbers
            for start, end in itertools.combinations(range(len(own) + 1), 2)
        )

    @functools.cached_property
    def _by_value(self) -> dict[datetime.date, list[Day]]:
        return grouped((value, each) for each in self._source.dates for value in each.likely)

    @functools.cached_property
    def _by_other_value(self) -> dict[datetime.date, list[Day]]:
        marked = (each for each in self._source.dates if each.is_marked)
        return grouped((value, each) for each in marked for value in each.unlikely)

    @functools.cached_property
    def _yearless(self) -> dict[tuple[int, int], list[Day]]:
        days = (each for each in self._source.dates if not each.has_year)
        return grouped(
            ((d.month, d.day), each) for each in days for d in each.likely + each.unlikely
        )


def _with_year_of(own: Day, place: Day) -> Day:
    """The model may have been told the year, or have read "next year", or made it up."""
    is_possible = place.reason == "no_year" or abs(own.likely[0].year - place.likely[0].year) == 1
    if not (is_possible and own.has_year and not own.reason):
        return place
    return replace(place, likely=list(dict.fromkeys(own.likely + place.likely)), reason="no_year")


def _numbers(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\d+", text))
