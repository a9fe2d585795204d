"""The interface through which the loop runs a model. packed.py and plain.py each provide it."""

from collections.abc import Callable
from typing import Protocol

import mlx.core as mx

from mlxq_worker.engine.cache.chunks import Caches, Chunk
from mlxq_worker.engine.prompt.vocabulary import Bitmask

Allowed = Callable[[], Bitmask | None]
"""Waits for the tokens that each sampling row may take. It returns None if all are allowed."""


def anything() -> None:
    return None


class Runner(Caches, Protocol):
    def forward(self, chunks: list[Chunk], allowed: Allowed = anything) -> mx.array | None:
        """Start the forward pass, and return [rows, vocabulary] for the tokens that sample.

        Only the logits of allowed tokens have a meaning.
        """
