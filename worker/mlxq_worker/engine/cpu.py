"""Tuning for a CPU, where MLX's exp is scalar and NumPy's is not. A GPU never runs this file.

It swaps leaf functions only: the model, the lanes and the step are the same with it off.
"""

import threading
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.models.activations import swiglu as stock_swiglu

from mlxq_worker.engine.attention import LaneView, model_files
from mlxq_worker.engine.attention import attend as fused_attend

_this_thread = threading.local()


def tune(network: Any) -> None:
    """Swap the model's activation, for calls from this thread only."""
    _this_thread.is_tuned = True
    for module in model_files(network):
        if vars(module).get("swiglu") is stock_swiglu:
            vars(module)["swiglu"] = _swiglu


def attend(
    queries: mx.array, views: list[LaneView], scale: float, sinks: mx.array | None
) -> mx.array:
    """[1, heads, tokens, dim] in and out."""
    if queries.dtype != mx.float32 or sinks is not None:
        return fused_attend(queries, views, scale, sinks)
    mx.eval(queries, [(view.keys, view.values) for view in views])
    _, heads, tokens, dim = queries.shape
    scaled = np.asarray(queries)[0] * np.float32(scale)
    out = np.empty((heads, tokens, views[0].values.shape[-1]), dtype=np.float32)
    for view in views:
        span = view.span
        keys, values = np.asarray(view.keys)[0], np.asarray(view.values)[0]
        # The query heads that share a key head become rows of one product.
        grouped = scaled[:, span.rows].reshape(len(keys), -1, dim)
        scores = grouped @ keys.swapaxes(1, 2)  # [key heads, group * tokens, cells]
        if ("bias", view.window) not in span.memo:
            visible = span.visible(view.window)
            span.memo["bias", view.window] = np.where(visible, 0, -np.inf).astype(np.float32)
        by_head = scores.reshape(heads, span.count, -1)
        by_head += span.memo["bias", view.window]
        scores -= scores.max(axis=-1, keepdims=True)
        np.exp(scores, out=scores)
        mixed = scores @ values
        mixed /= scores.sum(axis=-1, keepdims=True)
        out[:, span.rows] = mixed.reshape(heads, span.count, -1)
    return mx.array(out)[None]


def _swiglu(gate: mx.array, x: mx.array) -> Any:
    if gate.dtype != mx.float32 or not getattr(_this_thread, "is_tuned", False):
        return stock_swiglu(gate, x)
    mx.eval(gate, x)
    half = np.asarray(gate) * np.float32(0.5)
    out = np.tanh(half)  # silu(g) = g/2 * (1 + tanh(g/2)), which cannot overflow.
    out += 1
    out *= half
    out *= np.asarray(x)
    return mx.array(out)
