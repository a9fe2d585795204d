"""Reads numbers, dates and times as printed, and finds an answer's values in its source."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")
Span = tuple[int, int]

CHOICES = ("order", "decimal_mark", "sign", "scale", "language", "era")
"""These reasons for a doubt say only that there are several readings. One of those is right."""


@dataclass(frozen=True)
class Found(Generic[T]):
    """A span of text, and the values that it can stand for."""

    start: int
    end: int
    likely: list[T]
    """The best comes first."""
    unlikely: list[T] = field(default_factory=list)
    """What the text would mean under other conventions."""
    reason: str | None = None
    """If the value is in doubt, this is a key of `mlxq.result.REASONS`."""

    @property
    def stated(self) -> list[T]:
        """The likely values, unless they rest on a guess or leave part of the text out."""
        return self.likely if self.reason in (None, *CHOICES) else []


@dataclass(frozen=True)
class Conventions:
    """How a text writes its values. What the text itself shows counts before its locale."""

    locale: str | None = None
    decimal_mark: str | None = None
    date_orders: Mapping[str, str] = field(default_factory=dict)
    """The order of the dates that have each mark, or any under "*": "dmy", "mdy" or "both"."""
    is_east_asian: bool = False
    dates: tuple[datetime.date, ...] = ()
    """The dates of the text that have a year, in order of time."""
