"""Reads what a model wrote for one field, against the texts of its job."""

import datetime
import functools
import re
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from mlxq.values import Found
from mlxq.values.copies.dates import DateCopies
from mlxq.values.copies.numbers import NumberCopies
from mlxq.values.copies.times import TimeCopies
from mlxq.values.dates import Day
from mlxq.values.labels import words_of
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

_PRINTED_AMOUNT = re.compile(
    r"\d[,'\u2019\xa0\u202f\u066b\u066c]\d|\d\.\d{3}\.\d|(?<![\d.:/-])\d{1,3} \d{3}(?![\d.])"
    r"|[^\D0-9]|\d[千万萬億亿만억]|[$€\xa3][\d.]+ ?[mbB]\b"
    r"|\d ?(?:[kKM]|[bm]n|(?i:mil|bil|tril|thous|lakh|lac|crore|mio|mrd|mld|mln)\w*)\b"
)
"""A separator between groups, a decimal comma, a digit of another script, or a common scale."""


class Reading(NamedTuple):
    text: str
    """The value as its source prints it or, if the source does not, as the model wrote it."""
    found: Found[Any]
    is_own_work: bool = False
    """Whether it is a number in quotes that no text has, so that the model has worked it out."""


def has_printed_amounts(text: str) -> bool:
    """Return whether a text may have an amount that a JSON number cannot copy to its end."""
    return bool(_PRINTED_AMOUNT.search(text))


class Copies:
    def __init__(self, text: str, locale: str | None, earlier: str = "") -> None:
        """`earlier` is the rest of the prompt. It may hold the document, or only examples."""
        self._sources = [Source(each, locale) for each in (text, earlier)]
        self._numbers = list(map(NumberCopies, self._sources))

    def holds(self, copy: str) -> bool:
        """Return whether the text that dates are taken from has some words."""
        words = re.escape(" ".join(copy.casefold().split()))
        return bool(re.search(rf"{words}(?!(?<=\d)\d)(?<!\d{words})", self._folded))

    def read(self, written: str | Decimal, kind: str, key: str) -> Reading:
        """Read a string or a JSON number that was written for the field `key`."""
        if kind in NUMBERS:
            return self._number(written, kind, key)
        text = str(written)
        if moment := read_moment(text, kind, self._dated.conventions):
            text, moment = self._moment(text, moment, kind, key)
        return Reading(text, moment_as_json(moment, kind))

    def _number(self, written: str | Decimal, kind: str, key: str) -> Reading:
        if isinstance(written, str):
            own = read_number(written, self._sources[0].conventions)
        else:
            # A model imitates the noise of floats too, as in 1.2345600000000001.
            is_noisy = len(f"{written:f}".partition(".")[2]) > 12
            own = Number(
                0,
                0,
                [written],
                digits=f"{abs(Decimal(f'{written:.12g}') if is_noisy else written):f}",
            )
        for source, numbers in zip(self._sources, self._numbers, strict=True):
            if own and (whole := numbers.whole(own, kind, key)):
                is_the_copy = isinstance(written, str) and whole.likely == own.likely
                text = str(written) if is_the_copy else source.plain.quote(whole.start, whole.end)
                return Reading(text, number_as_json(whole, kind))
            if own is None or numbers.holds(own) or own.reason not in (None, "decimal_mark"):
                return Reading(str(written), number_as_json(own, kind))
        has_text = any(has_printed_amounts(each.plain.original) for each in self._sources)
        is_own = isinstance(written, str) and has_text and not re.search(r"[^\W\d]{3}", written)
        return Reading(str(written), number_as_json(own, kind), is_own)

    def _moment(self, written: str, own: Moment, kind: str, key: str) -> tuple[str, Moment]:
        day = clock = None
        if own.day and kind.startswith("date"):
            day = self._dates.whole(own.day, own.text.text[own.day.start : own.day.end])
            if not (day or self.holds(written) or self._dates.holds(own.day)):
                day = self._dates.instead_of(own.day, key)
                own = own._replace(day=self._as_lacking(own.day, key))
        if kind != "date" and own.clock:
            spelled = own.text.text[own.clock.start : own.clock.end]
            clock = self._times.whole(own.clock, spelled, day, key)
        elif kind != "date" and day:
            clock = self._times.beside(day)
        whole = own._replace(day=_as_birth(day or own.day, key), clock=clock or own.clock)
        places = [each for each in (day, clock) if each]
        is_same = moment_as_json(whole, kind).likely == moment_as_json(own, kind).likely
        if is_same or not places or (own.clock and kind != "date" and not clock):
            return written, whole
        return " ".join(self._dated.plain.quote(each.start, each.end) for each in places), whole

    def _as_lacking(self, own: Day, key: str) -> Day:
        """A text with no date, no such year and no such label may only be asking for an example."""
        is_labelled = any(self.holds(f"{word}:") for word in words_of(key))
        if not (self._dates.dated or is_labelled or self.holds(str(own.likely[0].year))):
            return own
        others = [each.likely[0] for each in self._dates.dated[:2]]
        return replace(own, unlikely=others, reason="not_in_source")

    @functools.cached_property
    def _dated(self) -> Source:
        """An example's date is no answer, so the earlier text counts only if the last has none."""
        last, earlier = self._sources
        has_own = any(each.is_marked for each in last.dates) or re.search(
            r"\d:\d\d", last.plain.text
        )
        is_short = len(re.findall(r"\d+", last.plain.text)) < 3
        return (
            earlier if earlier.plain.text and is_short and not has_own and earlier.dates else last
        )

    @functools.cached_property
    def _dates(self) -> DateCopies:
        return DateCopies(self._dated)

    @functools.cached_property
    def _times(self) -> TimeCopies:
        return TimeCopies(self._dated)

    @functools.cached_property
    def _folded(self) -> str:
        return " ".join(self._dated.plain.original.casefold().split())


def _as_birth(day: Day | None, key: str) -> Day | None:
    """Nobody is born in the future, so such a year of two digits is of the last century."""
    is_birth = not words_of(key).isdisjoint(("birth", "birthday", "birthdate", "born", "dob"))
    if not (day and is_birth and datetime.date.today() < day.likely[0] < datetime.date(2069, 1, 1)):
        return day
    earlier = [each.replace(year=each.year - 100) for each in day.likely if each.year > 2000]
    return replace(day, likely=list(dict.fromkeys(earlier + day.likely)), reason="era")
