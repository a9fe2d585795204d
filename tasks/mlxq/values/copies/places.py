"""What matching a number and matching a date have in common."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from mlxq.values import Found
from mlxq.values.labels import REACH, is_label_of

MAX_PLACES = 64
"""A copy is compared with at most this many places."""

F = TypeVar("F", bound=Found[Any])


def grouped(pairs: Iterable[tuple[Any, F]]) -> dict[Any, list[F]]:
    groups: dict[Any, list[F]] = defaultdict(list)
    for key, each in pairs:
        if len(groups[key]) < MAX_PLACES:
            groups[key].append(each)
    return dict(groups)


def labelled(places: list[F], key: str, text: str) -> list[F]:
    """Return the places that follow a word of a field's key."""
    return [at for at in places if is_label_of(key, text[max(0, at.start - REACH) : at.start])]


def led_by(own: Found[Any], place: F) -> F:
    """Of a place's readings, the one that the model chose comes first."""
    return replace(place, likely=sorted(place.likely, key=lambda each: each not in own.likely))
