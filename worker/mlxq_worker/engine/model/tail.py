"""Skips the last layers' work for the rows that do not sample.

Once a token's last keys and values are written, nothing reads its hidden state unless it samples.
That spares most of the last layer, and all of any later layers that share earlier layers' keys.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from mlxq_worker.engine.cache.packing import Packing
from mlxq_worker.engine.model.attention import LaneKeys, StepCache


class NothingSamples(Exception):
    """Ends a forward pass whose caches are all written, since no row needs logits."""


class _Written(Exception):
    pass


class _TailCache:
    """A cache for calling the last layer twice.

    The first call writes every token's keys, and is cut off there. The second has only the rows
    that sample. MLX is lazy, so neither the first call's queries nor the second's keys are
    computed.
    """

    def __init__(self, cache: StepCache) -> None:
        self._cache = cache
        self._written: tuple[LaneKeys, LaneKeys] | None = None
        self.offset = cache.offset

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[LaneKeys, LaneKeys]:
        if self._written is None:
            self._written = self._cache.update_and_fetch(keys, values)
            self.offset = self.offset[self._cache.packing.sampled_rows]
            raise _Written
        return self._written


def run_tail(packing: Packing, layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    rows = packing.sampled_rows
    if len(rows) == len(packing.tokens):
        return layer(*args, **kwargs)

    def call(change: Callable[[Any], Any]) -> Any:
        return layer(*map(change, args), **{name: change(value) for name, value in kwargs.items()})

    cache = next((arg for arg in (*args, *kwargs.values()) if isinstance(arg, StepCache)), None)
    stand_in = _TailCache(cache) if cache else None

    def with_stand_in(arg: Any) -> Any:
        return stand_in if isinstance(arg, StepCache) else arg

    def narrowed(arg: Any) -> Any:
        return (
            arg[rows] if isinstance(arg, mx.array) and packing.has_all(arg) else with_stand_in(arg)
        )

    if cache:
        with contextlib.suppress(_Written):
            call(with_stand_in)
    if not len(rows):
        raise NothingSamples
    return call(narrowed)
