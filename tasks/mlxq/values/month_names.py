"""Finds the dates that name their month, in any language and with their parts in any order."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import regex

from mlxq.values.plain import WORD
from mlxq.values.vocabulary import Meaning, meaning_of

LONGEST_NAME = 8
MOST_FILLERS = 3
"""A month's name has up to this many words, and so many may stand between a date's parts."""

_TOKEN = regex.compile(rf"(?P<time>\d\d?(?::\d\d)+)|(?P<number>\d+)|{WORD}")
_JOINS = re.compile(r"[\s,./'\u2019\[\]()\xab\xbb\xba\xb0\u0970\u05f3\u0f0b-]{0,4}")
_GOES_ON = re.compile(r"[.,:]\d|\s?(?i:[ap]\.?m\b|h\d|uhr|%)")

Token = regex.Match[str]


class NamedDate(NamedTuple):
    start: int
    end: int
    year: str | None
    months: list[int]
    day: int | None
    name_length: int

    def rank(self) -> tuple[int, ...]:
        """In "mar, 9 may 1972" the first word is a weekday, so the shorter whole date counts."""
        return not (self.year and self.day), self.end - self.start, -self.name_length


def named_dates(text: str, locale: str | None, is_copy: bool) -> Iterator[NamedDate]:
    """`is_copy` says that the text is meant as a date, so that a foreign month needs no year."""
    tokens = list(_TOKEN.finditer(text))
    numbers = [at for at, token in enumerate(tokens) if token["number"]]
    reach = range(-LONGEST_NAME - MOST_FILLERS, MOST_FILLERS + 2)
    years = {at + n for at in numbers if len(tokens[at][0]) == 4 for n in reach}
    done = 0
    for first in range(len(tokens) if numbers else 0):
        is_local = not (is_copy or first in years)
        words = LONGEST_NAME if meaning_of(tokens[first][0], "month_start", locale, is_local) else 1
        for last in reversed(range(first, min(first + words, len(tokens)))):
            name = text[tokens[first].start() : tokens[last].end()]
            if first >= done and (month := meaning_of(name, "month", locale, is_local)):
                left, right = (_beside(tokens, *way, locale) for way in ((first, -1), (last, 1)))
                span = tokens[first].start(), tokens[last].end()
                if date := _date(text, span, month, left, right, is_copy):
                    done = last + 1
                    yield date


def _beside(tokens: list[Token], at: int, step: int, locale: str | None) -> list[Token]:
    """Return up to two numbers on one side of a month, past words such as "of" and "the"."""
    found: list[Token] = []
    fillers, text = 0, tokens[at].string
    while len(found) < 2 and 0 <= (at := at + step) < len(tokens):
        token = tokens[at]
        earlier, later = sorted((token, tokens[at - step]), key=lambda each: each.start())
        if not _JOINS.fullmatch(text, earlier.end(), later.start()):
            break
        if token["number"]:
            found, fillers = [*found, token], 0
            continue
        is_suffix = len(token[0]) <= 4 and re.search(
            r"\d-?\Z", text[max(0, token.start() - 2) : token.start()]
        )
        # C's asctime puts the time and its zone between the day and the year.
        is_time = (
            found
            and step > 0
            and (token["time"] or (tokens[at - 1]["time"] and token[0].isupper()))
        )
        fillers += 1
        if fillers > MOST_FILLERS or not (
            is_suffix or is_time or meaning_of(token[0], "filler", locale)
        ):
            break
    return found


def _date(
    text: str,
    span: tuple[int, int],
    month: Meaning,
    left: list[Token],
    right: list[Token],
    is_copy: bool,
) -> NamedDate | None:
    def is_day(token: Token) -> bool:
        is_decimal = re.search(r"\d[.,]\Z", text[max(0, token.start() - 2) : token.start()])
        return len(token[0]) <= 2 and 1 <= int(token[0]) <= 31 and not is_decimal

    def is_year(token: Token) -> bool:
        return len(token[0]) == 4 and (is_copy or token[0] < "2700")

    def is_short_year(token: Token, after: int) -> bool:
        is_next = re.fullmatch(r"[ ,./'\u2019-]{0,3}(?:del? )?", text[after : token.start()])
        return len(token[0]) == 2 and bool(is_next) and not _GOES_ON.match(text, token.end())

    def date(year: Token | None, day: Token | None) -> NamedDate:
        spans = [span, *(token.span() for token in (year, day) if token)]
        start, end = min(spans)[0], max(spans)[1]
        return NamedDate(
            start,
            end,
            year[0] if year else None,
            month.values,
            int(day[0]) if day else None,
            span[1] - span[0],
        )

    (l1, l2, *_), (r1, r2, *_) = [*left, None, None], [*right, None, None]
    is_short = sum(map(str.isalpha, text[slice(*span)])) < 3 and text[span[0]].isascii()
    if month.is_foreign and is_short and not is_copy:
        return None
    for year, day in ((r1, l1), (r2, r1), (l1, r1), (l2, l1)):
        if year and day and is_year(year) and is_day(day):
            return date(year, day)
    if month.is_foreign and not is_copy:
        return None
    if month.is_foreign and is_short:  # Without a whole year, it is more likely pm or a unit.
        return None
    for year, day in ((r1, l1), (r2, r1)):
        if year and day and is_day(day) and is_short_year(year, max(span[1], day.end())):
            return date(year, day)
    for year in (r1, l1):
        if year and is_year(year):
            return date(year, None)
    if r1 and text[span[1] : r1.start()].strip() in ("-", "'", "\u2019") and len(r1[0]) == 2:
        return date(r1, None)  # Mar-24 is how a spreadsheet shows a month.
    if text[slice(*span)] == "may" and not is_copy:
        return None
    for day in (l1, r1):
        is_on_line = day and "\n" not in text[min(day.start(), span[0]) : max(day.end(), span[1])]
        if (
            day
            and is_on_line
            and is_day(day)
            and not (day is r1 and _GOES_ON.match(text, day.end()))
        ):
            return date(None, day)
    return None
