"""A text that an answer was taken from, with its numbers, dates and times read in their context."""

import bisect
import functools
import re
from dataclasses import replace

from mlxq.values import Conventions, Span
from mlxq.values.dates import Day, date_conventions_of, find_dates
from mlxq.values.headings import heading_scale_of
from mlxq.values.locales import language_of
from mlxq.values.numbers import Number, decimal_mark_of, find_numbers
from mlxq.values.plain import Plain
from mlxq.values.times import Clock, find_times

MAX_GAP = 11
"""A date and a time belong together if at most this many characters are between them."""

_OF_THE_PAST = re.compile(r"(?i)\b(?:since|seit|depuis|born|birth|dob|founded|established)\b\D*\Z")


class Source:
    """Each part of the work is done only once it is needed. Offsets count in `plain.text`."""

    def __init__(self, text: str, locale: str | None, reads_words: bool = False) -> None:
        self.locale = locale
        self.plain = Plain(text, (language_of(locale) or "en") if reads_words else None)

    @functools.cached_property
    def in_words(self) -> "Source | None":
        """The same text with its spelled numbers as digits, if it has any."""
        spelled = Source(self.plain.original, self.locale, reads_words=True)
        return None if spelled.plain.text == self.plain.text else spelled

    @functools.cached_property
    def conventions(self) -> Conventions:
        dates, numbers = self._first_dates, self._first_numbers
        dated = (each.likely[0] for each in dates if _shows_year(each, self.plain.text))
        return replace(
            self._ordered,
            decimal_mark=decimal_mark_of(numbers, self.plain.text),
            dates=(*sorted(dated),),
        )

    @functools.cached_property
    def dates(self) -> list[Day]:
        if all(each.has_year for each in self._first_dates):
            return self._first_dates
        return find_dates(self.plain.text, self.conventions)

    @functools.cached_property
    def times(self) -> list[Clock]:
        return find_times(self.plain.text, [d for d in self.dates if d.has_year], self.locale)

    @functools.cached_property
    def numbers(self) -> list[Number]:
        """The numbers that stand by themselves, and are no piece of a date, a time or a code."""
        numbers, mark = self._first_numbers, self.conventions.decimal_mark
        is_open = (each.unlikely or each.reason or " " in each.digits for each in numbers)
        if mark and any(is_open):
            numbers = self._numbers(self.conventions)
        numbers = [each for each in numbers if each.likely and not each.is_piece]
        if numbers and (factor := heading_scale_of(self.plain.text, self.locale)):
            numbers = [self._under_heading(each, factor) for each in numbers]
        return numbers

    def times_beside(self, day: Day) -> list[Clock]:
        first = bisect.bisect_left(self.times, day.start - MAX_GAP, key=lambda time: time.end)
        last = bisect.bisect_right(self.times, day.end + MAX_GAP, key=lambda time: time.start)
        return self.times[first:last]

    def span(self, *found: Day | Clock | Number) -> Span:
        """Return the span of the original text that covers some of its values."""
        return self.plain.span(min(each.start for each in found), max(each.end for each in found))

    @functools.cached_property
    def _ordered(self) -> Conventions:
        return date_conventions_of(self.plain.text, self.locale)

    @functools.cached_property
    def _first_dates(self) -> list[Day]:
        return find_dates(self.plain.text, self._ordered)

    @functools.cached_property
    def _first_numbers(self) -> list[Number]:
        return self._numbers(self._ordered)

    def _numbers(self, conventions: Conventions) -> list[Number]:
        """A sentence may end with 12.10. as well as with a date, so that stays a number too."""
        text = self.plain.text
        for_dates = bytearray(len(text))
        for day in self._first_dates:
            if day.is_marked and not re.fullmatch(r"\d+\.\d+", text[day.start : day.end]):
                for_dates[day.start : day.end] = b"\1" * (day.end - day.start)
        return [
            replace(each, is_piece=True)
            if any(for_dates[each.start : each.end]) or text.startswith(" Uhr", each.end)
            else each
            for each in find_numbers(text, conventions, with_parts=True)
        ]

    def _under_heading(self, number: Number, factor: int) -> Number:
        """A heading such as "in thousands" may or may not be meant for the field."""
        is_year = re.fullmatch(r"(19|20)\d\d", number.digits)
        is_share = self.plain.text[number.end - 2 : number.end + 2].count("%")
        label = self.plain.text[max(0, number.start - 40) : number.start].rpartition("\n")[2]
        if number.is_scaled or is_year or is_share or re.search(r"(?i)per share|\bEPS\b", label):
            return number
        both = [value * each for value in number.likely for each in (1, factor)]
        return replace(number, likely=both, reason="scale")


def _shows_year(day: Day, text: str) -> bool:
    """A date of birth or of founding says nothing of when a text was written."""
    is_past = _OF_THE_PAST.search(text[max(0, day.start - 24) : day.start])
    return (
        day.has_year and day.is_marked and day.reason in (None, "order", "no_day") and not is_past
    )
