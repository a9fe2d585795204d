"""Reads the value that a model wrote together with the place in its source that it came from.

A model drops brackets, a scale or an era as it copies, and it misreads separators. So the source
has the last word on what a copy means, and a copy that says something else is marked.
"""

import datetime
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from mlxq.values import Found
from mlxq.values.dates import Day
from mlxq.values.labels import REACH, is_label_of, words_of
from mlxq.values.numbers import Number
from mlxq.values.printed import (
    NUMBERS,
    Moment,
    moment_as_json,
    number_as_json,
    read_moment,
    read_number,
)
from mlxq.values.source import Source
from mlxq.values.times import Clock

MAX_PLACES = 64
"""A copy is compared with at most this many places."""
TELLING_DIGITS = 3
"""With fewer digits than this, a number that the model worked out may match a place by chance."""

_PRINTED_AMOUNT = re.compile(
    r"\d[,'\u2019\xa0\u202f\u066b\u066c]\d|\d\.\d{3}\.\d|(?<![\d.:/-])\d{1,3} \d{3}(?![\d.])"
    r"|[^\D0-9]|\d[千万萬億亿만억]|[$€\xa3][\d.]+ ?[mbB]\b"
    r"|\d ?(?:[kKM]|[bm]n|(?i:mil|bil|tril|thous|lakh|lac|crore|mio|mrd|mld|mln)\w*)\b"
)
"""A separator between groups, a decimal comma, a digit of another script, or a common scale."""

F = TypeVar("F", bound=Found[Any])


class Reading(NamedTuple):
    text: str
    """The value as its source prints it or, if the source does not, as the model wrote it."""
    found: Found[Any]


def has_printed_amounts(text: str) -> bool:
    """Return whether a text may have an amount that a JSON number cannot copy to its end."""
    return bool(_PRINTED_AMOUNT.search(text))


class Copies:
    def __init__(self, text: str, locale: str | None) -> None:
        self._source = Source(text, locale)
        self._text = self._source.plain.text

    def holds(self, copy: str) -> bool:
        return " ".join(copy.casefold().split()) in self._folded

    def read(self, written: str | Decimal, kind: str, key: str) -> Reading:
        """Read a string or a JSON number that was written for the field `key`."""
        if kind not in NUMBERS:
            text = str(written)
            if moment := read_moment(text, kind, self._source.conventions):
                text, moment = self._whole_moment(text, moment, kind, key)
            return Reading(text, moment_as_json(moment, kind))
        if isinstance(written, str):
            own = read_number(written, self._source.conventions)
        else:
            own = Number(0, 0, [written], digits=f"{abs(written):f}")
        whole = own and self._whole_number(own, kind, key)
        is_the_copy = whole is None or (
            own and isinstance(written, str) and whole.likely == own.likely
        )
        text = self._source.plain.quote(whole.start, whole.end) if whole else ""
        return Reading(str(written) if is_the_copy else text, number_as_json(whole or own, kind))

    def _whole_number(self, own: Number, kind: str, key: str) -> Number | None:
        """Return the number of the source that a copy is of, unless the copy can stand as it is."""
        digits, said = _significant(own.digits), set(own.likely)
        if not digits or own.reason not in (None, "decimal_mark"):
            return None

        def is_copied(place: Number) -> bool:
            has_same_decimals = "." in own.digits and own.digits == place.digits.replace(",", ".")
            is_telling = len(digits) >= TELLING_DIGITS or has_same_decimals
            is_money = kind == "number" and place.has_currency
            return is_telling or is_money or self._is_labelled(place, key)

        alike = self._labelled(self._by_digits.get(digits, []), key)
        agreeing = [
            each
            for each in alike
            if each.likely[0] in said or (not said.isdisjoint(each.likely) and is_copied(each))
        ]
        if agreeing:
            place = min(agreeing, key=lambda each: (bool(each.reason), bool(each.unlikely)))
            return place if place.reason == "decimal_mark" else _led_by(own, place)
        if said & self._values and not any(self._is_labelled(each, key) for each in alike):
            return None
        for place in filter(
            is_copied, alike or self._labelled(self._by_start.get(digits, []), key)
        ):
            if not said.isdisjoint(place.unlikely):  # The text's conventions settle it.
                return place
            if place.is_plain:
                if kind == "integer" and not alike and self._is_labelled(place, key):
                    return replace(place, likely=own.likely, reason="miscopied")  # It was cut off.
            elif own.likely[0] > 0 or -own.likely[0] not in place.likely:
                # A minus of the model's own is kept, since words may say that an amount is a loss.
                return replace(place, likely=place.likely + own.likely, reason="miscopied")
        return None

    def _whole_moment(self, written: str, own: Moment, kind: str, key: str) -> tuple[str, Moment]:
        day = self._whole_day(own) if own.day and kind.startswith("date") else None
        if own.day and not day and not self.holds(written):
            day, own = self._instead_of(own, key)
        clock = self._whole_clock(own.clock, day) if kind != "date" else None
        whole = own._replace(day=day or own.day, clock=clock or own.clock)
        is_same = moment_as_json(whole, kind).likely == moment_as_json(own, kind).likely
        if is_same or (own.clock and kind != "date" and not clock):
            return written, whole
        places = (each for each in (day, clock) if each)
        return " ".join(self._source.plain.quote(each.start, each.end) for each in places), whole

    def _instead_of(self, own: Moment, key: str) -> tuple[Day | None, Moment]:
        """Mark a date that the source lacks, or return the one that follows all of its key's words.

        A text that has no date, no such year and no such label may only be asking for an example.
        """
        assert own.day
        source, values = self._source, own.day.likely
        dated = [
            each for each in (source.in_words or source).dates if each.has_year and each.is_marked
        ]
        if any(not set(values).isdisjoint(each.likely) for each in dated):
            return None, own
        words = words_of(key)
        labelled = [
            each
            for each in source.dates
            if words and each.has_year and each.is_marked
            if words
            <= words_of(self._text[max(0, each.start - REACH) : each.start].split("\n")[-1])
        ]
        if len({each.likely[0] for each in labelled}) == 1:
            return replace(labelled[0], likely=labelled[0].likely + values, reason="miscopied"), own
        is_labelled = any(self.holds(f"{word}:") for word in words)
        if dated or is_labelled or self.holds(str(values[0].year)):
            others = [each.likely[0] for each in dated[:2]]
            return None, own._replace(day=replace(own.day, unlikely=others, reason="not_in_source"))
        return None, own

    def _whole_day(self, own: Moment) -> Day | None:
        """Find the date of the source that has the copy's text, its value, or most of either."""
        assert own.day
        day, spelled = own.day, own.text.text[own.day.start : own.day.end].casefold()
        if day.reason == "qualified" and not self._days_by_text.get(spelled):
            same = [each for value in day.likely for each in self._days_by_value.get(value, [])]
            return day if same else None
        if places := self._days_by_text.get(spelled):
            return (
                replace(places[0], reason="qualified") if day.reason == "qualified" else places[0]
            )
        if places := [each for value in day.likely for each in self._days_by_value.get(value, [])]:
            return _led_by(day, min(places, key=lambda each: bool(each.reason)))
        longer = [own[0] for text, own in self._days_by_text.items() if spelled in text]
        if longer:
            values = list(dict.fromkeys(value for each in longer for value in each.likely))
            return (
                replace(longer[0], likely=values, reason="miscopied") if longer[1:] else longer[0]
            )
        for place in self._source.dates:
            if not set(day.likely).isdisjoint(place.unlikely) and place.is_marked:
                return place
            days = {(each.month, each.day) for each in place.likely + place.unlikely}
            if not place.has_year and any((each.month, each.day) in days for each in day.likely):
                # The model may have been told the year. It may as well have made it up.
                told = [
                    each for each in day.likely if place.reason and day.has_year and not day.reason
                ]
                return replace(place, likely=list(dict.fromkeys(told + place.likely)))
        return None

    def _whole_clock(self, own: Clock | None, day: Day | None) -> Clock | None:
        """Find the time that the copy has left out, or whose half of the day or zone it has."""
        beside = self._source.times_beside(day) if day else []
        if own is None:
            clocks = [
                each
                for each in beside
                if not re.fullmatch(r"[\d.]+", self._text[each.start : each.end])
            ]
            return clocks[0] if len(clocks) == 1 else None
        said = own.likely[0]
        places = [*beside, *self._times_by_face.get(_face(said), [])]
        places = [each for each in places if _face(each.likely[0]) == _face(said)]
        same = [each for each in places if each.likely[0].hour == said.hour]
        if not places or own.reason or said.tzinfo:
            return None
        if same:
            return (
                replace(same[0], likely=[said.replace(tzinfo=same[0].likely[0].tzinfo)])
                if not same[0].likely[1:]
                else same[0]
            )
        return places[0] if said.hour <= 12 else None

    def _is_labelled(self, place: Found[Any], key: str) -> bool:
        return is_label_of(key, self._text[max(0, place.start - REACH) : place.start])

    def _labelled(self, places: list[Number], key: str) -> list[Number]:
        """Return the places that follow a word of the key or, if none does, all of them."""
        return [each for each in places if self._is_labelled(each, key)] or places

    @functools.cached_property
    def _folded(self) -> str:
        return " ".join(self._source.plain.original.casefold().split())

    @functools.cached_property
    def _values(self) -> set[Decimal]:
        return {value for each in self._source.numbers for value in each.likely}

    @functools.cached_property
    def _by_digits(self) -> dict[str, list[Number]]:
        return _grouped([(_significant(each.digits), each) for each in self._source.numbers])

    @functools.cached_property
    def _by_start(self) -> dict[str, list[Number]]:
        """The numbers by their digits up to each separator, where a JSON number has to end."""
        numbers = self._source.numbers
        cuts = ((n, mark.start()) for n in numbers for mark in re.finditer(r"\D", n.digits))
        return _grouped([(_significant(each.digits[:end]), each) for each, end in cuts])

    @functools.cached_property
    def _days_by_text(self) -> dict[str, list[Day]]:
        days = self._source.dates
        return _grouped([(self._text[each.start : each.end].casefold(), each) for each in days])

    @functools.cached_property
    def _days_by_value(self) -> dict[datetime.date, list[Day]]:
        return _grouped([(value, each) for each in self._source.dates for value in each.likely])

    @functools.cached_property
    def _times_by_face(self) -> dict[tuple[int, int], list[Clock]]:
        return _grouped([(_face(each.likely[0]), each) for each in self._source.times])


def _significant(digits: str) -> str:
    """Return the digits that stay the same wherever a separator or a scale puts the point."""
    return re.sub(r"\D", "", digits).strip("0")


def _face(time: datetime.time) -> tuple[int, int]:
    return time.hour % 12, time.minute


def _led_by(own: Found[Any], place: F) -> F:
    """Of a place's readings, the one that the model chose comes first."""
    return replace(place, likely=sorted(place.likely, key=lambda each: each not in own.likely))


def _grouped(pairs: Sequence[tuple[Any, F]]) -> dict[Any, list[F]]:
    groups: dict[Any, list[F]] = defaultdict(list)
    for key, each in pairs:
        if len(groups[key]) < MAX_PLACES:
            groups[key].append(each)
    return dict(groups)
