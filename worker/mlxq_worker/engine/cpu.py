"""Tuning for a CPU, where MLX's exp is scalar and NumPy's is not. A GPU never runs this file.

It swaps leaf functions only: the model, the lanes and the step are the same with it off. Results
are written straight into an MLX buffer, because `mx.array` copies one element at a time.
"""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import mlx.core as mx
import numpy as np
from mlx_lm.models.activations import swiglu as stock_swiglu
from mlx_lm.utils import dequantize_model, get_total_parameters
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from mlxq_worker.engine.attention import LaneView
from mlxq_worker.engine.attention import attend as fused_attend
from mlxq_worker.engine.hooks import intercept, rebind
from mlxq_worker.engine.vocabulary import Bitmask

Floats = NDArray[np.float32]
T = TypeVar("T")

CORES = min(8, os.cpu_count() or 1)
TILE = 48
"""Most tokens in one piece of attention, so that its scores stay in the processor's cache."""

_this_thread = threading.local()
_helpers = ThreadPoolExecutor(max(1, CORES - 1), "mlxq-cpu")


def tune(network: Any, memory: int) -> None:
    """Unpack quantized weights if there is room, and swap the activation for this model."""
    # MLX's quantized matmul uses no BLAS, and is many times slower than float32.
    if 4 * get_total_parameters(network) < memory * 2 // 3:
        dequantize_model(network)
        network.eval()
    intercept(network, _tuned_call)
    # Attention's products are too small to split. Whole ones go to threads of our own instead.
    ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1)
    rebind(network, stock_swiglu, _swiglu)


def _tuned_call(network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _this_thread.is_tuned = True
    try:
        return network(*args, **kwargs)
    finally:
        _this_thread.is_tuned = False


def attend(
    queries: mx.array, views: list[LaneView], scale: float, sinks: mx.array | None
) -> mx.array:
    """[1, heads, tokens, dim] in and out."""
    if queries.dtype != mx.float32 or sinks is not None:
        return fused_attend(queries, views, scale, sinks)
    _, heads, tokens, _ = queries.shape
    result = mx.zeros((tokens, heads, 1, views[0].values.shape[-1]))
    mx.eval(result, queries, [(view.keys, view.values) for view in views])
    out = np.asarray(result)[:, :, 0].swapaxes(0, 1)  # [heads, tokens, dim]
    scaled = np.asarray(queries)[0] * np.float32(scale)

    pieces = []
    for view in views:
        keys, values = np.asarray(view.keys)[0], np.asarray(view.values)[0]
        for rows, cells, bias in _tiles(view):
            pieces.append((scaled[:, rows], keys[:, cells], values[:, cells], bias, out[:, rows]))
    pieces.sort(key=lambda piece: -piece[0].shape[1] * piece[1].shape[1])
    _in_parallel(lambda piece: _attend(*piece), pieces)
    return result.swapaxes(0, 2)


def _tiles(view: LaneView) -> list[tuple[slice, slice, Floats]]:
    """A lane's tokens in pieces: their rows, the cells they can see, and a bias for the last."""
    span, key = view.span, ("tiles", view.window)
    if key not in span.memo:
        span.memo[key] = []
        start = span.rows.start
        for visible in np.array_split(span.visible(view.window), -(-span.count // TILE)):
            seen = np.flatnonzero(visible.any(axis=0))
            cells = slice(seen[0], seen[-1] + 1)
            visible = visible[:, cells]
            hidden = np.flatnonzero(~visible.all(axis=0))
            masked = visible[:, hidden[0] :] if len(hidden) else visible[:, :0]
            bias = np.where(masked, 0, -np.inf).astype(np.float32)
            span.memo[key].append((slice(start, start + len(visible)), cells, bias))
            start += len(visible)
    tiles: list[tuple[slice, slice, Floats]] = span.memo[key]
    return tiles


def _attend(queries: Floats, keys: Floats, values: Floats, bias: Floats, out: Floats) -> None:
    heads, tokens, dim = queries.shape
    # The query heads that share a key head become rows of one product.
    scores = queries.reshape(len(keys), -1, dim) @ keys.swapaxes(1, 2)  # [key heads, rows, cells]
    scores.reshape(heads, tokens, -1)[:, :, keys.shape[1] - bias.shape[1] :] += bias
    scores -= scores.max(axis=-1, keepdims=True)
    np.exp(scores, out=scores)
    mixed = scores @ values
    mixed /= scores.sum(axis=-1, keepdims=True)
    out[:] = mixed.reshape(out.shape)


def mask(logits: mx.array, allowed: Bitmask) -> mx.array:
    result = mx.full(logits.shape, -mx.inf)
    logits = logits.astype(mx.float32)
    mx.eval(result, logits)
    keep = np.unpackbits(allowed.view(np.uint8), axis=1, count=logits.shape[1], bitorder="little")
    np.copyto(np.asarray(result), np.asarray(logits), where=keep.view(np.bool_))
    return result


def _swiglu(gate: mx.array, x: mx.array) -> Any:
    if gate.dtype != mx.float32 or not getattr(_this_thread, "is_tuned", False):
        return stock_swiglu(gate, x)
    result = mx.zeros(gate.shape)
    mx.eval(result, gate, x)
    half, out = np.asarray(gate) * np.float32(0.5), np.asarray(result)
    np.tanh(half, out=out)  # silu(g) = g/2 * (1 + tanh(g/2)), which cannot overflow.
    out += 1
    out *= half
    out *= np.asarray(x)
    return result


def _in_parallel(work: Callable[[T], None], pieces: list[T]) -> None:
    """Each thread, this one too, takes the next piece until none is left."""

    def drain(queue: Iterable[T]) -> None:
        for piece in queue:
            work(piece)

    queue = iter(pieces)
    helping = [_helpers.submit(drain, queue) for _ in range(min(CORES, len(pieces)) - 1)]
    drain(queue)
    for helper in helping:
        helper.result()
