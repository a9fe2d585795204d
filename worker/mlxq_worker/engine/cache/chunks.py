"""What goes into a cache in one step, what is copied out of one, and the calls that do so."""

from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Chunk:
    """The tokens that one sequence computes in one step."""

    id: str
    tokens: list[int]
    start: int
    """The position of the first token, which is also how many the cache holds already."""
    samples: bool
    """The chunk reaches the sequence's last token, so the step needs its logits."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A copy of the caches for the first `length` tokens of a sequence."""

    length: int
    nbytes: int
    layers: list[Any]
    states: Any = None
    """The state of the recurrent layers, if the runner keeps it apart from `layers`."""


class Caches(Protocol):
    """The caches of the running sequences, as the scheduler sees them."""

    @property
    def rewinds(self) -> bool:
        """Whether a cache can be cut at an earlier token. A recurrent state cannot."""

    @property
    def nbytes(self) -> int: ...

    def join(self, job_id: str, length: int, prefix: Snapshot | None, shared: int) -> int:
        """Give a sequence of `length` tokens a cache, with up to `shared` taken from `prefix`.

        Return how many tokens were taken.
        """

    def leave(self, job_id: str) -> None: ...

    def snapshot(self, job_id: str, length: int) -> Snapshot: ...
