"""Reads a short text, such as a model's copy or a cell, as one number, date or time."""

import datetime
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

import regex

from mlxq.values import CHOICES, Conventions, Found
from mlxq.values.dates import Day, find_dates
from mlxq.values.locales import language_of
from mlxq.values.numbers import Number, find_numbers
from mlxq.values.plain import WORD, Plain
from mlxq.values.times import Clock, find_times
from mlxq.values.vocabulary import meaning_of

NUMBERS = ("number", "integer")
FORMATS = ("date", "time", "date-time", "time-local", "date-time-local")
MAX_LENGTH = 200

_SAYS_MORE = re.compile(
    r"(?i)\b(?:half|halb|medi[oa]|(?:ten|hundred|thousand)ths?|demie?"
    r"|quarter|thirds?|no one|not)\b"
    r"|#[A-Z]+[/!?]"
)
"""A text that has one of these cannot be read from its digits."""
_BOUNDS = re.compile(
    r"(?i)\b(?:less|more|fewer|greater) than"
    r"|\b(?:up to|at least|at most|bis zu|over|under|or (?:more|less))\b"
)
_SHIFTS = re.compile(
    r"(?i)\b(?:after|before|prior|ago|past|till|next|last|weeks?|days|months?|years|eve)\b"
)
F = TypeVar("F", bound=Found[Any])


class Moment(NamedTuple):
    """The date and the time of a text. Either may be missing."""

    text: Plain
    day: Day | None
    clock: Clock | None


def kind_of(schema: Any) -> str | None:
    """Return the type or the format of a subschema whose values are read as printed."""
    if not isinstance(schema, dict) or "enum" in schema or "const" in schema:
        return None
    named = schema.get("type", "string")
    types = {str(name) for name in (named if isinstance(named, list) else [named])} - {"null"}
    if types and types <= {*NUMBERS}:
        return max(types)  # A number may be an integer too.
    return schema["format"] if types == {"string"} and schema.get("format") in FORMATS else None


def read(text: str, kind: str, conventions: Conventions | str | None) -> Found[Any]:
    """Return the JSON values that a text can stand for. There are none unless it holds exactly one.

    `conventions` may also be the name of a locale.
    """
    if not isinstance(conventions, Conventions):
        conventions = Conventions(conventions)
    if kind in NUMBERS:
        return number_as_json(read_number(text, conventions), kind)
    return moment_as_json(read_moment(text, kind, conventions), kind)


def read_number(text: str, conventions: Conventions) -> Number | None:
    for plain in _spellings(text, conventions):
        if number := _only(find_numbers(plain.text, conventions)):
            rest = plain.text[: number.start] + "\0" + plain.text[number.end :]
            has_more = _BOUNDS.search(rest) or any(map(str.isnumeric, re.sub(r"[\d²³]", "", rest)))
            if has_more:
                return replace(number, reason="qualified")
            # A dash or brackets around all of it are a sign, whatever else stands within them.
            if re.fullmatch(r"-.*|\(.*\0.*\)|.*\0.*[^/.,:=-]-", rest.strip()) and not number.reason:
                both = [sign * abs(each) for sign in (-1, 1) for each in number.likely]
                return replace(number, likely=both, reason="sign")
            return number
    return None


def read_moment(text: str, kind: str, conventions: Conventions) -> Moment | None:
    """Prefer a spelling in which the date is whole, as "the fourth of May 2005" is in digits."""
    moments = filter(
        None, (_moment(each, kind, conventions) for each in _spellings(text, conventions))
    )
    return min([*moments][::-1], key=lambda own: bool(own.day and own.day.reason), default=None)


def _moment(plain: Plain, kind: str, conventions: Conventions) -> Moment | None:
    days, locale = find_dates(plain.text, conventions, kind.startswith("date")), conventions.locale
    if any(each.has_year and each.is_marked for each in days) or kind.startswith("time"):
        # Beside a whole date, 13.12 is a time, and six digits are a number.
        days = [
            d
            for d in days
            if d.is_marked and (d.has_year or "." not in plain.text[d.start : d.end])
        ]
    clocks = find_times(plain.text, days, locale)
    day, clock = _only(days), _only(clocks)
    is_one = (day or not days) and (clock or not clocks or kind == "date")
    if not (is_one and (day if kind.startswith("date") else clock)):
        return None
    # A label may come first. A long number is a code, but a short one may be part of the value.
    rest = _without(plain.text, [*days, *clocks])
    has_numbers, rest = re.search(r"(?<!\d)\d{1,4}(?!\d)", rest), rest.rpartition(":")[2]
    is_changed = has_numbers or _SHIFTS.search(rest)
    if day and is_changed:
        day = replace(day, reason="qualified")
    # A word that no language puts in a date may be a half of the day, or a zone.
    is_known = all(meaning_of(word, "filler", locale) for word in regex.findall(WORD, rest))
    if clock and (is_changed or not is_known):
        hour = re.search(r"\d+", plain.text[clock.start : clock.end])
        is_of_24 = hour and int(hour[0]) > 12 and not is_changed
        clock = replace(clock, reason="zone" if is_of_24 else "qualified")
    return Moment(plain, day, clock)


def number_as_json(number: Found[Decimal] | None, kind: str) -> Found[Any]:
    return _spelled(number, lambda value: [_json_number(value, kind)])


def moment_as_json(moment: Moment | None, kind: str) -> Found[Any]:
    """A date with no time is at midnight. A format that demands a zone has UTC by default."""
    if moment is None:
        return Found(0, 0, [])
    day, clock, has_zone = moment.day, moment.clock, not kind.endswith("-local")
    if kind == "date":
        return _spelled(day, lambda date: [date.isoformat()])
    times = [_json_time(each, has_zone) for each in (clock.likely if clock else [datetime.time()])]
    doubt = clock.reason if clock and (has_zone or clock.reason != "zone") else None
    if kind.startswith("time"):
        return Found(0, 0, times, [], doubt)
    found = _spelled(day, lambda date: [f"{date}T{time}" for time in times])
    return replace(found, reason=doubt) if doubt and found.reason in (None, *CHOICES) else found


def _spellings(text: str, conventions: Conventions) -> Iterator[Plain]:
    """Yield a text with its digits and then, if it spells numbers out, with those as digits too."""
    if len(text) <= MAX_LENGTH and not _SAYS_MORE.search(text):
        yield (plain := Plain(text))
        for language in dict.fromkeys((language_of(conventions.locale), "en")):
            if language and (spelled := Plain(text, language)).text != plain.text:
                yield spelled


def _without(text: str, found: Sequence[Found[Any]]) -> str:
    for each in found:
        text = text[: each.start] + " " * (each.end - each.start) + text[each.end :]
    return text


def _only(found: Iterable[F]) -> F | None:
    every = list(found)
    is_one = every and every[0].likely and all(each.likely == every[0].likely for each in every)
    return every[0] if is_one else None


def _spelled(found: Found[Any] | None, spell: Callable[[Any], list[Any]]) -> Found[Any]:
    if found is None:
        return Found(0, 0, [])
    likely, unlikely = (
        [each for value in values for each in spell(value) if each is not None]
        for values in (found.likely, found.unlikely)
    )
    is_settled = found.reason in CHOICES and len(likely) == 1
    return Found(found.start, found.end, likely, unlikely, None if is_settled else found.reason)


def _json_number(value: Decimal, kind: str) -> int | float | None:
    is_whole = value == value.to_integral_value()
    if kind == "integer":
        return int(value) if is_whole else None
    return int(value) if is_whole and int(value.as_tuple().exponent) >= 0 else float(value)


def _json_time(time: datetime.time, has_zone: bool) -> str:
    zone = (time.tzinfo or datetime.UTC) if has_zone else None
    return time.replace(tzinfo=zone).isoformat().replace("+00:00", "Z")
