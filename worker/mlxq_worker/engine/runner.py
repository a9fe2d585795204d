"""What the loop needs from a way of running the model. step.py and plain.py each provide it."""

from dataclasses import dataclass
from typing import Any, Protocol

import mlx.core as mx


@dataclass(frozen=True)
class Run:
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


class Runner(Protocol):
    @property
    def rewinds(self) -> bool:
        """Whether a cache can be cut at an earlier token. A recurrent state cannot."""

    @property
    def nbytes(self) -> int:
        """The memory that the caches of its sequences hold."""

    def join(self, job_id: str, length: int, prefix: Snapshot | None, shared: int) -> int:
        """Make room for `length` tokens, of which up to `shared` can come from `prefix`.

        Return how many do.
        """

    def leave(self, job_id: str) -> None: ...

    def snapshot(self, job_id: str, length: int) -> Snapshot: ...

    def forward(self, runs: list[Run]) -> mx.array | None:
        """Start the model. Return [rows, vocabulary]: a row for each run that samples, in order."""
