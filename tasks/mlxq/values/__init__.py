"""Reads numbers, dates and times as printed, and finds an answer's values in its source."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Found(Generic[T]):
    """A span of text, and the values that it can stand for."""

    start: int
    end: int
    likely: list[T]
    """The best comes first. If there are several, the text is ambiguous."""
    unlikely: list[T] = field(default_factory=list)
    """What the text would mean under another locale."""
