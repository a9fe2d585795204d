"""What goes into a cache in one step, and what is copied out of one."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Chunk:
    """One sequence's share of a step."""

    id: str
    tokens: list[int]
    start: int
    samples: bool


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A copy of the caches for the first `length` tokens of a sequence."""

    length: int
    nbytes: int
    layers: list[Any]
    states: Any = None
    """Those of the recurrent layers, where the runner keeps them apart."""
