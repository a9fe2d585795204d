"""What the loop needs from a way of running the model. packed.py and plain.py each provide it."""

from collections.abc import Callable
from typing import Protocol

import mlx.core as mx

from mlxq_worker.engine.cache.chunks import Chunk, Snapshot
from mlxq_worker.engine.prompt.vocabulary import Bitmask

Allowed = Callable[[], Bitmask | None]
"""Waits for the tokens that each sampling run may take. None is every token."""


def anything() -> None:
    return None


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

    def forward(self, chunks: list[Chunk], allowed: Allowed = anything) -> mx.array | None:
        """Start the model. Return [rows, vocabulary]: a row for each run that samples, in order.

        Only the logits of allowed tokens have a meaning.
        """
