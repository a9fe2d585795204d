"""Finds the times of day in a text, with their half of the day and their zone."""

import datetime
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import regex

from mlxq.values import Found
from mlxq.values.phrases import Phrase, phrase_after, phrase_before
from mlxq.values.plain import WORD
from mlxq.values.vocabulary import meaning_of

Clock = Found[datetime.time]

_CLOCK = re.compile(
    r"(?<![\d:])(?<!\d[.,])(?P<hour>\d\d?)(?:"
    r"(?P<mark>[:.u]|\s?h(?:eures?)?\s?)(?P<minute>\d\d)(?:(?:[:.]|\s?min\s?)(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?(?!\d)"
    r"|\s?(?P<unit>[時时点點시]|h\b|Uhr\b|o'clock)(?:\s?(?P<half>[半반])"
    r"|\s?(?P<minutes>\d\d?)(?!\d)\s?[分분]?(?:\s?(?P<seconds>\d\d?)\s?[秒초])?)?"
    r"|(?![\d:]|[.,]\d))"
)
_IN_WORDS = regex.compile(rf"\s(?P<hours>{WORD})\s(?P<minute>\d\d?)\s(?P<minutes>{WORD})")
_ZONE = re.compile(
    r"(?:\s?(?:Uhr|hrs?|h)\b)?\.?\s?[(\[]?(?:(?:UTC|GMT)\s?(?P<offset>[+-]\d\d?(?::?\d\d)?)(?!\d)"
    r"|(?P<bare>[+-](?:0\d|1[0-4]):?(?:00|30|45)|\+[01]\d)(?![\d:])"
    r"|(?P<name>Z|[A-Z]{2,5}|utc|gmt|ces?t|[ecp][sd]t)\b)[)\]]?"
)
_ZONES = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"MEZ": 1, "MESZ": 2, "IST": 5.5, "MSK": 3},
}
_SHARED_NAMES = ("IST", "CST")
"""These name several zones. So may any name that only dateparser lists."""


def find_times(text: str, dates: Sequence[Found[datetime.date]], locale: str | None) -> list[Clock]:
    """Return the times that stand outside the numbers of the text's dates, in order."""
    pieces, done = [], 0
    for date in dates:
        spelled = text[date.start : date.end]
        pieces += [
            text[done : date.start],
            re.sub(r"(\d+:.*\s)|.", lambda at: at[1] or "_", spelled, flags=re.S),
        ]
        done = date.end
    text = "".join([*pieces, text[done:]])
    clocks: list[Clock] = []
    for match in _CLOCK.finditer(text):
        done = clocks[-1].end if clocks else 0
        if match.start() >= done and (clock := _clock(match, done, locale)):
            clocks.append(clock)
    clocks = [_in_range(*pair, text) for pair in itertools.pairwise(clocks)] + clocks[-1:]
    taken = {at for each in clocks for at in range(each.start, each.end)}
    clocks += [each for each in _named_hours(text, locale) if each.start not in taken]
    return sorted(clocks, key=lambda clock: clock.start)


def _in_range(first: Clock, second: Clock, text: str) -> Clock:
    """In 2:00-4:00 PM, the half of the day is meant for both ends."""
    is_range = re.fullmatch(
        r"[\d:.]+\s?(?:-|to)\s?[1-9][\d:.]*\s?(?i:p\.?m)", text[first.start : second.end][:40]
    )
    if is_range and first.likely[0].hour + 12 <= second.likely[0].hour:
        return replace(first, likely=[each.replace(hour=each.hour + 12) for each in first.likely])
    return first


def _clock(match: re.Match[str], done: int, locale: str | None) -> Clock | None:
    text, (start, end), hour = match.string, match.span(), int(match["hour"])
    minute = 30 if match["half"] else match["minute"] or match["minutes"]
    words = None if minute else _IN_WORDS.match(text, end)
    if words and all(meaning_of(words[name], "filler", locale) for name in ("hours", "minutes")):
        minute, end = words["minute"], words.end()
    is_bare = minute is None and not match["unit"]
    period = _period(text, start, end, done, locale) if hour <= 12 else None
    if is_bare and (not period or period.meaning.is_foreign):
        return None
    hours, reason = _hours(hour, period) if period else ([hour], None)
    if period := period or phrase_after(text, end, "period", locale):
        start, end = min(start, period.start), max(end, period.end)
    zone, doubt, end = _zone(text, end)
    second, part = int(match["second"] or match["seconds"] or 0), f"{match['part'] or '':0<6}"[:6]
    try:
        times = [datetime.time(each, int(minute or 0), second, int(part), zone) for each in hours]
    except ValueError:
        return None
    return Found(start, end, times, [], reason or doubt)


def _period(text: str, start: int, end: int, done: int, locale: str | None) -> Phrase | None:
    """Return the words that give a time's half of the day. Some languages put them first."""
    end += (
        len(unit[0])
        if (unit := re.match(r"\s?(?:Uhr|h)\b|\.(?=\s[AP]M)", text[end : end + 5]))
        else 0
    )
    if letter := re.match(r"(?i)[ap]\b(?!\.\s?m)", text[end : end + 5]):
        meaning = meaning_of(f"{letter[0]}m", "period", None)
        return meaning and Phrase(end, end + 1, letter[0], meaning)
    after, before = (
        phrase_after(text, end, "period", locale),
        phrase_before(text, start, "period", locale),
    )
    found = [each for each in (after, before) if each and each.start >= done]
    found = [each for each in found if not (len(each.text) == 1 and each.text.isascii())]
    return min(found, key=lambda each: each.meaning.is_foreign, default=None)


def _hours(hour: int, period: Phrase) -> tuple[list[int], str | None]:
    """Of the two hours that a clock's face shows, choose the nearer to a part of the day."""

    def distance(candidate: int, first: int, last: int) -> float:
        into, length = (candidate + 0.5 - first) % 24, (last - first) % 24
        return 0 if into < length else min(into - length, 24 - into)

    both = hour % 12, hour % 12 + 12
    hours = [min(both, key=lambda each: distance(each, *own)) for own in period.meaning.values]
    # A short foreign word, such as Hungarian's "du", may as well be a word of the text's language.
    is_unsure = period.meaning.is_foreign and period.text.isascii() and len(period.text) < 5
    hours = list(dict.fromkeys([hour] * is_unsure + hours))
    return hours, "language" if hours[1:] else None


def _zone(text: str, at: int) -> tuple[datetime.timezone | None, str | None, int]:
    """Return the zone that follows a time, the reason for any doubt, and where the zone ends."""
    if not (match := _ZONE.match(text, at)):
        return None, None, at
    name, doubt = (match["name"] or "").upper(), None
    if offset := match["offset"] or match["bare"]:
        # 09:00-10:00 is a range, unless the time has seconds or belongs to an ISO date.
        is_range = re.fullmatch(r"\s?-\d\d:\d\d", match[0]) and not re.search(
            r"T[\d:]+\Z|:\d\d:[\d.]+\Z", text[max(0, at - 16) : at]
        )
        digits = offset[1:].replace(":", "")
        hours = int(digits[:-2]) + int(digits[-2:]) / 60 if digits[2:] else int(digits)
        if is_range or hours >= 24:
            return None, None, at
        hours *= -1 if offset[0] == "-" else 1
    elif name in _ZONES or name in _other_zones():
        hours = _ZONES[name] if name in _ZONES else _other_zones()[name]
        doubt = "zone" if name in _SHARED_NAMES or name not in _ZONES else None
    else:
        return None, None, at
    return datetime.timezone(datetime.timedelta(hours=hours)), doubt, match.end()


@functools.cache
def _other_zones() -> dict[str, float]:
    from dateparser.timezones import timezone_info_list

    zones = (pair for group in timezone_info_list for pair in group["timezones"])
    return {name: seconds / 3600 for name, seconds in zones if name.endswith("T")}


def _named_hours(text: str, locale: str | None) -> Iterator[Clock]:
    """Yield each noon and each midnight."""
    for word in regex.finditer(WORD, text):
        if len(word[0]) > 3 or not word[0].isascii():
            meaning = meaning_of(word[0], "period", locale)
            if meaning and len(hours := {hour for pair in meaning.values for hour in pair}) == 1:
                zone, doubt, end = _zone(text, word.end())
                yield Found(word.start(), end, [datetime.time(hours.pop(), tzinfo=zone)], [], doubt)
