"""Finds the dates in a text, with each value that they could have."""

import datetime
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from mlxq.values import Conventions, Found, Span
from mlxq.values.locales import date_order
from mlxq.values.month_names import NamedDate, named_dates
from mlxq.values.years import ERAS, dates_in, without_year, years_of


def _compiled(*forms: str) -> list[re.Pattern[str]]:
    return [re.compile(rf"(?<!\d)(?:{form})(?!\d)") for form in forms]


_ERA = rf"(?<![A-Za-z])(?P<era>{'|'.join(ERAS)})\.?\s?"
_MONTH_AND_DAY = r"(?P<m>\d\d?)\s?[月월]\s?(?P<d>\d\d?)(?:\s?[日일号](?:(?=\d)|\b|(?=\D)))?"
_WITH_UNITS = [
    re.compile(
        rf"(?<!\d)(?:{_ERA})?(?P<y>\d{{2,4}}|(?(era)[\d元]|$^))\s?[年년]\s?{_MONTH_AND_DAY}"
    ),
    re.compile(r"(?<!\d)(?P<y>\d{4})\s?[年년]\s?(?P<m>\d\d?)\s?[月월]"),
    re.compile(rf"(?<!\d){_MONTH_AND_DAY}"),
]
_YEAR_FIRST = _compiled(
    rf"{_ERA}(?P<y>\d\d?)(?P<mark>[./-])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)",
    r"(?P<y>\d{4}|1[01]\d)\s?(?P<mark>[./-])\s?(?P<m>\d\d?)\s?(?P=mark)\s?(?P<d>\d\d?)(?!(?P=mark)\d|:\d)",
)
_THREE_PARTS = re.compile(
    r"(?<!\d)(?P<a>\d\d?)\s?(?P<mark>[./-])\s?(?P<b>\d\d?)\s?(?:(?P=mark)|-(?=\d{4}))\s?"
    r"(?P<c>\d{4}|\d\d?(?!:\d))(?!\d|(?P=mark)\d)"
)
_UNMARKED = _compiled(
    r"(?P<y>\d{4}) (?P<m>\d\d?) (?P<d>\d\d?)(?![.:]\d)",
    r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
    r"(?P<a>\d\d?)(?P<mark> )(?P<b>\d\d?) (?P<c>(?:19|20)\d\d)",
    r"(?P<a>\d\d)(?P<mark>)(?P<b>\d\d)(?P<c>(?:19|20)?\d\d)",
)
_INCOMPLETE = _compiled(
    r"(?<![./-])(?P<a>\d\d?)(?P<mark>/|\.(?=\d\d?\.(?:\s|$)))(?P<b>\d\d?)(?![/,.-]\d)",
    r"(?<![./-])(?P<m>\d\d?)[./-](?P<y>(?:19|20)\d\d)(?![/.-]\d)",
    r"(?P<y>(?:19|20)\d\d)[/-](?P<m>\d\d)(?![/.-]\d)",
)
_ONLY_IN_A_COPY = _compiled(r"(?P<a>\d\d?)(?P<mark>\s?[./-]\s?)(?P<b>\d\d?)(?![/.-]\d)")
_SHIFTED = re.compile(
    r"(?i)(?:\b(?:days?|weeks?|months?) (?:after|before|from|prior to)|음력|[农農旧][历曆暦]) ?\Z"
)
_IS_AHEAD = re.compile(r"(?i)\b(?:due|renew\w*|expir\w*|until|next|by)\b\D{0,12}\Z")
_IS_CODE = re.compile(r"(?i)\b(?:code|ref|no|tel|phone|account|id|version)\b\W{0,3}\Z")
_LEGEND = re.compile(r"(?i)\b(?:(?P<mdy>mm[./-]dd)|(?:dd|tt|jj)[./-]mm)[./-](?:yy|jj|aa)")
_EAST_ASIAN = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]")
_OTHER_CALENDAR = re.compile(r"\s?(?:B\.?C\.?E?\b|A\.?H\b|B\.?S\b|E\.C\.|v\. ?Chr|av\. J|هـ)")


@dataclass(frozen=True)
class Day(Found[datetime.date]):
    has_year: bool = True
    is_marked: bool = True
    """Whether a mark or a word shows it to be a date. Six or eight digits may be any number."""


def find_dates(text: str, conventions: Conventions, is_copy: bool = False) -> list[Day]:
    """Return the dates in order. Where two forms overlap, the less doubtful one counts."""
    found: list[Day] = []
    taken = bytearray(len(text))
    for date in _candidates(text, conventions, is_copy):
        if date.likely and not any(taken[date.start : date.end]):
            found.append(date)
            taken[date.start : date.end] = b"\1" * (date.end - date.start)
    return sorted(found, key=lambda date: date.start)


def date_conventions_of(text: str, locale: str | None) -> Conventions:
    """Return the order that a text's dates show. One whose year has four digits speaks for all."""
    shown = defaultdict(set)
    is_east_asian = bool(_EAST_ASIAN.search(text))
    is_year_first = date_order(locale) == "ymd" if locale else is_east_asian
    for match in _LEGEND.finditer(text):
        shown["*"].add("mdy" if match["mdy"] else "dmy")
    for match in _THREE_PARTS.finditer(text):
        if _IS_CODE.search(text[max(0, match.start() - 12) : match.start()]):
            continue
        first, second, is_long = int(match["a"]), int(match["b"]), len(match["c"]) == 4
        may_be_year = not is_long and (is_year_first or ". " in match[0])
        is_sure = 0 < min(first, second) <= 12 < max(first, second) <= 31
        if is_sure and match["c"][1:] and not (may_be_year or _is_in_code(match)):
            for mark in (match["mark"], *"*" * is_long):
                shown[mark].add("dmy" if first > 12 else "mdy")
    orders = {mark: own.pop() if len(own) == 1 else "both" for mark, own in shown.items()}
    return Conventions(locale, date_orders=orders, is_east_asian=is_east_asian)


def _candidates(text: str, conventions: Conventions, is_copy: bool) -> Iterator[Day]:
    def matching(forms: list[re.Pattern[str]]) -> Iterator[Day]:
        for form in forms:
            at = 0
            while match := form.search(text, at):
                at = match.start() + 1
                if "a" not in form.groupindex:
                    parts = match.groupdict()
                    day = int(parts["d"]) if "d" in parts else None
                    numbers = parts.get("y"), [int(parts["m"])], day
                    yield _day(text, match.span(), *numbers, conventions, parts.get("era"))
                elif not _is_in_code(match):
                    yield _in_any_order(match, conventions)

    named = [
        _day(text, (each.start, each.end), each.year, each.months, each.day, conventions)
        for each in sorted(named_dates(text, conventions.locale, is_copy), key=NamedDate.rank)
    ]
    yield from matching([*_WITH_UNITS, *_YEAR_FIRST, _THREE_PARTS])
    yield from named
    yield from matching([*_UNMARKED, *_INCOMPLETE, *_ONLY_IN_A_COPY * is_copy])


def _is_in_code(match: re.Match[str]) -> bool:
    start, mark = match.start(), match["mark"]
    return bool(
        mark.strip()
        and re.fullmatch(rf"\d{re.escape(mark)}", match.string[max(0, start - 2) : start])
    )


def _day(
    text: str,
    span: Span,
    year: str | None,
    months: list[int],
    day: int | None,
    conventions: Conventions,
    era: str | None = None,
) -> Day:
    spelled, dates, reason = text[slice(*span)], list[datetime.date](), None
    for month in months:
        if year is None:
            more, reason = without_year(month, day or 0, conventions)
        elif era:
            more = dates_in([ERAS[era] + int(year.replace("元", "1"))], month, day or 0)
        else:
            years, reason = years_of(year, spelled, conventions.locale)
            more = dates_in(years, month, 1 if day is None else day)
        dates += more
    reason = "no_day" if day is None else reason or ("language" if months[1:] else None)
    before, known = text[max(0, span[0] - 24) : span[0]], conventions.dates
    if year is None and dates and known and dates[0] < known[0] and _IS_AHEAD.search(before):
        dates, reason = dates + dates_in([dates[0].year + 1], months[0], day or 0), "no_year"
    if _OTHER_CALENDAR.match(text, span[1]) or _SHIFTED.search(before):
        reason = "qualified"
    return Day(*span, dates, [], reason, year is not None, not spelled.replace(" ", "").isdecimal())


def _in_any_order(match: re.Match[str], conventions: Conventions) -> Day:
    first, second, last = match["a"], match["b"], match.groupdict().get("c")
    text, mark, locale = match.string, match["mark"].strip(), conventions.locale
    ways = (
        {"dmy": (last, second, first), "mdy": (last, first, second)}
        if len(last or "yy") > 1
        else {}
    )
    if last and len(first) == 2 and len(last) <= 2:
        ways["ymd"] = first, second, last
    days = {
        order: _day(text, match.span(), year, [int(month)], int(day), conventions)
        for order, (year, month, day) in ways.items()
    }
    days = {order: each for order, each in days.items() if each.likely}
    own = date_order(locale) if locale else None
    if own and own not in days:  # Such a locale still has an order for a day and a month.
        own = own.replace("y", "") + "y" if last is None else None
    shown = conventions.date_orders.get(mark) or conventions.date_orders.get("*")
    # No country puts the month first between bare full stops, and few put a short year first.
    usual = "dmy" if mark == "." and " " not in match[0] and not conventions.is_east_asian else None
    chosen = next((order for order in (shown, own, usual) if order in days), None)
    if chosen and shown != "both":
        likely = [days[chosen]]
    else:
        # East Asia puts a short year first, and Korea writes it with spaces.
        year_first = (
            "ymd" if not locale and (conventions.is_east_asian or ". " in match[0]) else None
        )
        orders = dict.fromkeys((own, "dmy", "mdy", year_first))
        likely = [days[order] for order in orders if order in days]
        likely = likely or [*days.values()]
    values = list(dict.fromkeys(date for each in likely for date in each.likely))
    others = dict.fromkeys(date for each in days.values() for date in each.likely)
    reason = next((each.reason for each in likely if each.reason), "order" if values[1:] else None)
    is_marked = any(each.is_marked for each in likely)
    unlikely = [date for date in others if date not in values]
    return Day(*match.span(), values, unlikely, reason, last is not None, is_marked)
