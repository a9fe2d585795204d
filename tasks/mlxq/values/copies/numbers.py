"""Finds the printed number that a model's number is a copy of, and tells a copy from chance."""

import functools
import re
from dataclasses import replace
from decimal import Decimal

from mlxq.values.copies.places import grouped, labelled, led_by
from mlxq.values.labels import is_computed, names_a_measure, names_money
from mlxq.values.numbers import Number
from mlxq.values.source import Source

TELLING_DIGITS = 3
"""With fewer digits than this, a number that the model worked out may match a place by chance."""


class NumberCopies:
    def __init__(self, source: Source) -> None:
        self._source, self._text = source, source.plain.text

    def holds(self, own: Number) -> bool:
        return not self._values.isdisjoint(own.likely)

    def whole(self, own: Number, kind: str, key: str) -> Number | None:
        """Return the number of the source that a copy is of, unless the copy can stand as it is."""
        digits = _significant(own.digits)
        if not digits or own.reason not in (None, "decimal_mark"):
            return None
        alike = self._by_digits.get(digits, [])
        named = labelled(alike, key, self._text)
        if agreeing := [each for each in named or alike if _agrees(own, each)]:
            place = min(agreeing, key=lambda each: (bool(each.reason), bool(each.unlikely)))
            return place if place.reason == "decimal_mark" else led_by(own, place)
        if self.holds(own) and not named:
            return None
        starts = self._by_start.get(digits, [])
        places = [each for each in named or alike if _has_digits_of(own, each)]
        places += [each for each in starts if _is_start_of(own, each)]
        for place in labelled(places, key, self._text) or places:
            if found := self._restored(own, place, kind, key):
                return found
        return None

    def _restored(self, own: Number, place: Number, kind: str, key: str) -> Number | None:
        """A sure copy gets the place's value, and one that may be chance keeps its own."""
        said, is_named = own.likely[0], bool(labelled([place], key, self._text))
        if (
            own.digits == place.digits and said in place.unlikely
        ):  # The text's conventions settle it.
            return place
        if place.is_plain:
            is_cut_off = kind == "integer" and is_named and _is_start_of(own, place)
            return replace(place, likely=own.likely, reason="miscopied") if is_cut_off else None
        if said < 0 and -said in place.likely:  # Words may say that an amount is a loss.
            return None
        is_telling = len(_significant(own.digits)) >= TELLING_DIGITS or said % 1 != 0
        is_money = place.has_currency and names_money(key)
        if (is_named or is_telling or is_money) and not names_a_measure(key):
            return replace(place, likely=place.likely + own.likely, reason="miscopied")
        is_suspect = is_named or is_telling or (abs(said) == place.bare and not is_computed(key))
        return (
            replace(place, likely=own.likely + place.likely, reason="miscopied")
            if is_suspect
            else None
        )

    @functools.cached_property
    def _values(self) -> set[Decimal]:
        return {value for each in self._source.numbers for value in each.likely}

    @functools.cached_property
    def _by_digits(self) -> dict[str, list[Number]]:
        return grouped((_significant(each.digits), each) for each in self._source.numbers)

    @functools.cached_property
    def _by_start(self) -> dict[str, list[Number]]:
        numbers = self._source.numbers
        return grouped((_significant(start), each) for each in numbers for start in _starts(each))


def _agrees(own: Number, place: Number) -> bool:
    """Of 2,000 with its two readings, a 2 is more likely a count than the rarer reading."""
    is_rarer = place.reason == "decimal_mark" and len(_significant(own.digits)) < TELLING_DIGITS
    readings = place.likely[:1] if is_rarer and own.digits != place.digits else place.likely
    return not set(own.likely).isdisjoint(readings)


def _has_digits_of(own: Number, place: Number) -> bool:
    """The sign, the scale or a separator was lost, or the scale was multiplied out wrongly."""
    size = abs(own.likely[0])
    is_multiplied = (place.is_scaled and size > place.bare) or size >= 10**15
    return size == place.bare or is_multiplied or _is_spelled_as(own, place.digits)


def _is_start_of(own: Number, place: Number) -> bool:
    """A JSON number has to end at a separator that JSON lacks."""
    return any(_is_spelled_as(own, each) for each in _starts(place))


def _is_spelled_as(own: Number, digits: str) -> bool:
    """Zeros at the end count, unless they are decimals: 120.0 is not 1,200, but 1.2 may be."""
    if own.likely[0] % 1:
        return _significant(own.digits) == _significant(digits)
    return own.digits == digits or _bare(re.sub(r"\.0+\Z", "", own.digits)) == _bare(digits)


def _starts(number: Number) -> list[str]:
    return [number.digits[: mark.start()] for mark in re.finditer(r"\D", number.digits)]


def _bare(digits: str) -> str:
    return re.sub(r"\D", "", digits)


def _significant(digits: str) -> str:
    """Return the digits that stay the same wherever a separator or a scale puts the point."""
    return _bare(digits).strip("0")
