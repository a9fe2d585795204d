"""Finds the dates and the times in a text, with each value that they could have."""

import contextlib
import datetime
import re
from collections.abc import Iterator

from dateutil import parser

from mlxq.values import Found
from mlxq.values.locales import date_order, month_of

_GAP = r"(?:\.?\s+(?:of|del?)\s+|[\s,./'\u2019-]{0,3})"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th|er|\xba|\xb0)?"
_MONTH = r"(?<![^\W\d])(?P<m>[^\W\d_]{3,})"
_YEAR = r"(?P<y>\d{4}|\d\d(?!:\d))"
_IN_FIXED_ORDER = [
    re.compile(rf"(?<!\d){form}(?!\d)", re.IGNORECASE)
    for form in (
        rf"(?P<y>\d{{4}}){_GAP}{_MONTH}{_GAP}{_DAY}(?!{_GAP}\d{{4}})",
        rf"{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}(?!,? \d{{4}})",
        rf"{_MONTH}{_GAP}{_DAY}(?!\d){_GAP}{_YEAR}",
        r"(?P<y>\d{4}) ?[年년] ?(?P<m>\d\d?) ?[月월] ?(?P<d>\d\d?) ?[日일]?",
        r"(?P<y>\d{4})(?P<mark> ?[./-] ?| )(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)(?![.:]\d)",
        r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
    )
]
_IN_ANY_ORDER = [
    re.compile(rf"(?<!\d){form}(?!\d)")
    for form in (
        r"(?P<a>\d\d?) ?(?P<mark>[./-]) ?(?P<b>\d\d?) ?(?P=mark) ?(?P<c>\d{4}|\d\d)",
        r"(?P<a>\d\d?)(?P<mark> )(?P<b>\d\d?) (?P<c>(?:19|20)\d\d)",
        r"(?P<a>\d\d)(?P<mark>)(?P<b>\d\d)(?P<c>(?:19|20)?\d\d)",
    )
]
_HALF = r"(?i:\s?[ap]\.?m\b\.?)"
_TIME = re.compile(
    rf"(?<![\d:.])(?P<clock>\d\d?(?:[:.h]\d\d(?::\d\d(?:[.,]\d+)?)?(?!\d){_HALF}?"
    rf"|{_HALF}| ?(?:h|Uhr)\b))"
    r"(?:\s?(?:UTC|GMT)?(?P<offset>[+-]\d\d:?\d\d|(?<=[CT])[+-]\d\d?)(?!\d)"
    r"|\s?(?P<zone>Z|UTC|[A-Z]{2,3}T)\b)?"
)
_ZONES = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}


def find_dates(text: str, locale: str | None) -> list[Found[datetime.date]]:
    """Return the dates in order. Where two forms overlap, the less doubtful one counts."""
    found: list[Found[datetime.date]] = []
    taken = bytearray(len(text))
    for form in _IN_FIXED_ORDER + _IN_ANY_ORDER:
        at = 0
        while match := form.search(text, at):
            at, (start, end) = match.start() + 1, match.span()
            if not any(taken[start:end]) and (date := _found(match, locale)).likely:
                found.append(date)
                taken[start:end] = b"\1" * (end - start)
    return sorted(found, key=lambda date: date.start)


def find_times(text: str, dates: list[Found[datetime.date]]) -> Iterator[Found[datetime.time]]:
    """Yield the times outside the text's dates. One in a zone that is not known has no value."""
    rest = list(text)
    for date in dates:
        rest[date.start : date.end] = "_" * (date.end - date.start)
    for match in _TIME.finditer("".join(rest)):
        clock = re.sub(r"(?<=^\d\d)[.h](?=\d)|(?<=^\d)[.h](?=\d)", ":", match["clock"])
        clock = re.sub(r" ?(h|Uhr)$", ":00", clock)
        offset, zone = match["offset"] or "", match["zone"]
        if zone in _ZONES:
            offset = f"{_ZONES[zone]:+03}"
        with contextlib.suppress(ValueError):
            time = parser.parse(f"{clock} {offset}").timetz()
            time.utcoffset()  # It raises for an offset of a day or more.
            yield Found(*match.span(), [] if zone and zone not in _ZONES else [time])


def _found(match: re.Match[str], locale: str | None) -> Found[datetime.date]:
    if "y" in match.re.groupindex:
        month = match["m"] if match["m"].isdecimal() else month_of(match["m"], locale)
        return Found(*match.span(), _dates(match["y"], str(month or 0), match["d"]))
    first, second, last = match["a"], match["b"], match["c"]
    orders = {"dmy": _dates(last, second, first), "mdy": _dates(last, first, second)}
    orders["ymd"] = _dates(first, second, last) if len(first) == len(last) == 2 else []
    own = orders.get(date_order(locale)) if locale else None
    # No country puts the month first between full stops, and few put a short year first.
    usual = orders["dmy"] if match["mark"] == "." else None
    likely = own or usual or list(dict.fromkeys(orders["dmy"] + orders["mdy"])) or orders["ymd"]
    others = dict.fromkeys(
        date for dates in orders.values() for date in dates if date not in likely
    )
    return Found(*match.span(), likely, list(others))


def _dates(year: str, month: str, day: str) -> list[datetime.date]:
    """Return the date, if there is one. A year of two digits is from 1969 to 2068."""
    form = f"%{'Y' if len(year) == 4 else 'y'} %m %d"
    try:
        spelled = f"{int(year):0{len(year)}} {int(month)} {int(day)}"
        return [datetime.datetime.strptime(spelled, form).date()]
    except ValueError:
        return []
