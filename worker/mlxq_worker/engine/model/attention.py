"""Attention over lanes, from inside an unchanged mlx-lm model.

The model is fed [tokens, 1], each token a row of its own. Its cache is a `StepCache`, which
writes to the lanes and hands back `LaneKeys`. mlx-lm's attention helper is rebound to one that
acts on those, and leaves every other call as it was.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
from mlx_lm.models.base import scaled_dot_product_attention as stock_attention

from mlxq_worker.engine.cache.lanes import Lane
from mlxq_worker.engine.cache.packing import Packing, Span
from mlxq_worker.engine.model.hooks import rebind

LAUNCH_EVERY = 4
"""The device is started after every so many layers, and works while Python lays out the next."""


@dataclass(frozen=True)
class LaneView:
    """The keys and values that one lane's tokens attend to in one layer."""

    span: Span
    keys: mx.array  # [1, key heads, cells, dim]
    values: mx.array
    window: int | None


Attend = Callable[[mx.array, list[LaneView], float, mx.array | None], mx.array]


def attend(
    queries: mx.array, views: list[LaneView], scale: float, sinks: mx.array | None
) -> mx.array:
    """Call the fused kernel once for each lane.

    The queries and the result are [1, heads, tokens, dim].
    """
    parts = [
        mx.fast.scaled_dot_product_attention(
            queries[:, :, view.span.rows],
            view.keys,
            view.values,
            scale=scale,
            mask=view.span.mask(view.window),
            sinks=sinks,
        )
        for view in views
    ]
    return mx.concatenate(parts, axis=2)


@dataclass(frozen=True)
class SlidingWindow:
    """Stands in for a mask on its way through the model, to carry the size of a sliding window."""

    size: int


@dataclass(frozen=True)
class LaneKeys:
    """Stands in for the keys, since a layer that shares another's keys passes no cache."""

    cache: "StepCache"
    parts: dict[Lane, tuple[mx.array, mx.array]]


@dataclass
class StepCache:
    """One attention layer's cache for one step."""

    layer: int
    packing: Packing
    offset: mx.array  # [tokens], or [tokens, 3] beside some models' images: each one's position
    window: int | None
    attend: Attend
    windows_seen: set[int]

    def make_mask(self, _: int, window_size: int | None = None, **__: Any) -> SlidingWindow | None:
        return SlidingWindow(window_size) if window_size else None

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[LaneKeys, LaneKeys]:
        if self.layer % LAUNCH_EVERY == 1:
            mx.async_eval(keys)
        keys, values = _swap_rows(keys), _swap_rows(values)
        parts = {
            span.lane: span.lane.caches[self.layer].update_and_fetch(
                keys[:, :, span.rows], values[:, :, span.rows]
            )
            for span in self.packing.spans
        }
        return LaneKeys(self, parts), LaneKeys(self, parts)


def rebind_attention(network: Any) -> None:
    rebind(network, stock_attention, _attention)


def _attention(
    queries: mx.array,
    keys: Any,
    values: Any,
    cache: Any,
    scale: float,
    mask: Any,
    sinks: mx.array | None = None,
) -> Any:
    if not isinstance(keys, LaneKeys):
        return stock_attention(queries, keys, values, cache, scale, mask, sinks)
    if not isinstance(mask, SlidingWindow | None):
        raise TypeError("the model makes attention masks of its own")
    step = keys.cache
    window = mask.size if mask else step.window
    if window:
        step.windows_seen.add(window)
    packing = step.packing
    views = []
    for span in packing.spans if packing.has_all(queries) else packing.sampled_spans:
        lane_keys, lane_values = keys.parts[span.lane]
        dropped = len(span.lane.owner) - lane_keys.shape[2]
        if first := span.first_cell(window) - dropped:
            assert first > 0, "a layer looks past the window of its own cache"
            lane_keys, lane_values = lane_keys[:, :, first:], lane_values[:, :, first:]
        views.append(LaneView(span, lane_keys, lane_values, window))
    # Metal's quantized matmul takes its fast path only on rows that are contiguous.
    return mx.contiguous(_swap_rows(step.attend(_swap_rows(queries), views, scale, sinks)))


def _swap_rows(x: mx.array) -> mx.array:
    """Turn [tokens, heads, 1, dim] into [1, heads, tokens, dim], or the reverse."""
    return x.swapaxes(0, 2)
