"""Attention over lanes, from inside an unchanged mlx-lm model.

The model is fed [tokens, 1], each token a row of its own. Its cache is a `StepCache`, which
writes to the lanes and hands back `LaneKeys`. mlx-lm's attention helper is rebound to one that
acts on those, and leaves every other call as it was.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.models.base import scaled_dot_product_attention as stock_attention
from numpy.typing import NDArray

from mlxq_worker.engine.lanes import Lane
from mlxq_worker.engine.runner import Run


class Span:
    """One lane's part of a step. It makes each mask once, for all the layers."""

    def __init__(self, lane: Lane, runs: list[Run], start: int) -> None:
        self.lane = lane
        self.runs = runs
        self.count = sum(len(run.tokens) for run in runs)
        self.rows = slice(start, start + self.count)
        self.memo: dict[object, Any] = {}

    def first_cell(self, window: int | None) -> int:
        """No token of this step sees a cell before this one."""
        if window is None or not self.lane.is_plain:
            return 0
        return max(0, len(self.lane.owner) - self.count - window + 1)

    def visible(self, window: int | None) -> NDArray[np.bool_]:
        return self.lane.visible(self.runs, window, self.first_cell(window))

    def mask(self, window: int | None) -> mx.array | str | None:
        if self.lane.is_plain and self.count == 1:
            return None
        if self.lane.is_plain and (window is None or len(self.lane.owner) <= window):
            return "causal"
        if window not in self.memo:
            self.memo[window] = mx.array(self.visible(window))  # type: ignore[arg-type]
        mask: mx.array = self.memo[window]
        return mask


@dataclass(frozen=True)
class LaneView:
    """What one lane's tokens attend to in one layer."""

    span: Span
    keys: mx.array  # [1, key heads, cells, dim]
    values: mx.array
    window: int | None


Attend = Callable[[mx.array, list[LaneView], float, mx.array | None], mx.array]


def attend(
    queries: mx.array, views: list[LaneView], scale: float, sinks: mx.array | None
) -> mx.array:
    """[1, heads, tokens, dim] in and out, with one call of the fused kernel for each lane."""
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
class Window:
    """Stands in for a mask on its way through the model, to carry the size of a sliding window."""

    size: int


@dataclass(frozen=True)
class LaneKeys:
    """Stands in for the keys, since a layer that shares another's keys passes no cache."""

    cache: "StepCache"
    parts: list[tuple[mx.array, mx.array]]


@dataclass(frozen=True)
class StepCache:
    """One layer's cache for one step."""

    layer: int
    spans: list[Span]
    offset: mx.array  # [tokens]: each token's position
    window: int | None
    attend: Attend
    windows_seen: set[int]

    def make_mask(self, _: int, window_size: int | None = None, **__: Any) -> Window | None:
        return Window(window_size) if window_size else None

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[LaneKeys, LaneKeys]:
        keys, values = _swap_rows(keys), _swap_rows(values)
        parts = [
            span.lane.caches[self.layer].update_and_fetch(
                keys[:, :, span.rows], values[:, :, span.rows]
            )
            for span in self.spans
        ]
        return LaneKeys(self, parts), LaneKeys(self, parts)


def model_files(network: Any) -> set[ModuleType]:
    """The Python modules that define a model's layers. Some borrow from other families."""
    classes = {base for layer in network.modules() for base in type(layer).__mro__}
    return {sys.modules[name] for cls in classes if (name := cls.__module__) in sys.modules}


def rebind_attention(network: Any) -> None:
    for module in model_files(network):
        if vars(module).get("scaled_dot_product_attention") is stock_attention:
            vars(module)["scaled_dot_product_attention"] = _attention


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
    if not isinstance(mask, Window | None):
        raise TypeError("the model makes attention masks of its own")
    step = keys.cache
    window = mask.size if mask else step.window
    if window:
        step.windows_seen.add(window)
    views = []
    for span, (lane_keys, lane_values) in zip(step.spans, keys.parts, strict=True):
        if first := span.first_cell(window):
            lane_keys, lane_values = lane_keys[:, :, first:], lane_values[:, :, first:]
        views.append(LaneView(span, lane_keys, lane_values, window))
    # Metal's quantized matmul takes its fast path only on rows that are contiguous.
    return mx.contiguous(_swap_rows(step.attend(_swap_rows(queries), views, scale, sinks)))


def _swap_rows(x: mx.array) -> mx.array:
    """[tokens, heads, 1, dim] to [1, heads, tokens, dim], and back."""
    return x.swapaxes(0, 2)
