"""The memory budget: what a sequence takes, and how the rest is shared out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import mlx.core as mx
from mlx_lm.models.cache import CacheList

from mlxq.errors import JobError
from mlxq_worker.engine.model.device import Device
from mlxq_worker.engine.options import Options

SHORT_JOB = 384
"""The tokens of a short job. The batch is sized so that jobs like it fill the budget."""

_NO_MEMORY = re.compile(r"malloc\]|unable to allocate|out ?of ?memory|insufficient memory", re.I)


@dataclass(frozen=True)
class Footprint:
    """The memory that a sequence's cache takes."""

    per_token: int
    fixed: int

    @classmethod
    def measure(cls, used_caches: list[Any]) -> Self:
        per_token = fixed = 0
        for cache in leaves(used_caches):
            keys = getattr(cache, "keys", None)
            if isinstance(keys, mx.array):
                per_token += cache.nbytes // keys.shape[2]
            else:
                fixed += 2 * cache.nbytes  # A step holds the old state and the new.
        return cls(per_token, fixed)

    def of(self, tokens: int) -> int:
        return self.fixed + self.per_token * tokens

    def require(self, tokens: int, budget: int) -> None:
        """Refuse a sequence that would not fit even alone."""
        if self.of(tokens) > budget:
            raise JobError(
                "too_large",
                f"the job's {tokens:,} tokens need {self.of(tokens) / 1e6:,.1f} MB of cache, and "
                f"this worker has {budget / 1e6:,.1f} MB; shorten it, or raise --memory",
            )


@dataclass(frozen=True)
class Limits:
    max_batch: int
    step_tokens: int
    cache_bytes: int
    prefix_bytes: int
    refill_seconds: float = 0.0

    @classmethod
    def within(
        cls, spare_bytes: int, footprint: Footprint, options: Options, device: Device
    ) -> Self:
        """A fifth is kept back for a step's activations and for MLX's pool of buffers."""
        cache_bytes = spare_bytes * 3 // 5
        fitting = max(1, cache_bytes // footprint.of(SHORT_JOB))
        max_batch = options.max_batch or min(device.max_batch, fitting)
        return cls(
            max_batch=max_batch,
            step_tokens=options.step_tokens or max(device.step_tokens, 2 * max_batch),
            cache_bytes=cache_bytes,
            prefix_bytes=spare_bytes // 5 if options.shared_prefix else 0,
            refill_seconds=options.refill_seconds,
        )


def is_out_of_memory(error: Exception) -> bool:
    """MLX has no class for it, only words, which differ between Metal, CUDA and the CPU."""
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def leaves(caches: list[Any]) -> Iterator[Any]:
    for cache in caches:
        yield from leaves(cache.caches) if isinstance(cache, CacheList) else [cache]
