"""What the loop needs from a way of running the model. packed.py and plain.py each provide it."""

from collections.abc import Callable
from typing import Protocol

import mlx.core as mx

from mlxq_worker.engine.cache.chunks import Caches, Chunk
from mlxq_worker.engine.prompt.vocabulary import Bitmask

Allowed = Callable[[], Bitmask | None]
"""Waits for the tokens that each sampling run may take. None is every token."""


def anything() -> None:
    return None


class Runner(Caches, Protocol):
    def forward(self, chunks: list[Chunk], allowed: Allowed = anything) -> mx.array | None:
        """Start the model. Return [rows, vocabulary]: a row for each run that samples, in order.

        Only the logits of allowed tokens have a meaning.
        """
