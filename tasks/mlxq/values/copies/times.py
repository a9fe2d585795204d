"""Finds the printed time that a model has copied, with its half of the day and its zone."""

import datetime
import functools
import re
from dataclasses import replace

from mlxq.values.copies.places import grouped, labelled
from mlxq.values.dates import Day
from mlxq.values.source import Source
from mlxq.values.times import Clock


class TimeCopies:
    def __init__(self, source: Source) -> None:
        self._source, self._text = source, source.plain.text

    def beside(self, day: Day) -> Clock | None:
        """Return the one time that stands beside a date. A bare 12.20 is more likely an amount."""
        near = self._source.times_beside(day)
        clocks = [at for at in near if not re.fullmatch(r"[\d.]+", self._text[at.start : at.end])]
        return clocks[0] if len(clocks) == 1 else None

    def whole(self, own: Clock, spelled: str, day: Day | None, key: str) -> Clock | None:
        said = own.likely[0]
        names_its_half = said.hour > 12 or re.search(r"(?i)[ap]\.?\s?m|[^\0-\x7f]", spelled)
        places = [
            each
            for each in self._by_face.get(_face(said), [])
            if each.likely[0].hour == said.hour or not names_its_half
        ]
        near = self._source.times_beside(day) if day else []
        places = (
            [each for each in places if each in near] or labelled(places, key, self._text) or places
        )
        if not places or own.reason:
            return None
        same = [each for each in places if each.likely[0].hour == said.hour]
        place = (same or places)[0]
        zone = place.likely[0].tzinfo
        if said.tzinfo and zone in (None, said.tzinfo):
            return None
        times = (each for at in (place, *places) for each in at.likely)
        values = list(dict.fromkeys(said.replace(hour=e.hour, tzinfo=e.tzinfo) for e in times))
        is_unsure = said.tzinfo or len(values) > len(place.likely)
        return replace(place, likely=values, reason="miscopied" if is_unsure else place.reason)

    @functools.cached_property
    def _by_face(self) -> dict[tuple[int, int], list[Clock]]:
        times = (
            e
            for e in self._source.times
            if not re.fullmatch(r"\d+\.\d+", self._text[e.start : e.end])
        )
        return grouped((_face(each.likely[0]), each) for each in times)


def _face(time: datetime.time) -> tuple[int, int]:
    return time.hour % 12, time.minute
