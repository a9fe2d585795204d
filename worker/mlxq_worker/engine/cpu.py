"""Tuning for a CPU, where MLX's exp is scalar and NumPy's is not. A GPU never runs this file.

It swaps leaf functions only: the model, the lanes and the step are the same with it off. Results
are written straight into an MLX buffer, because `mx.array` copies one element at a time.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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
TILE = 64
"""Most tokens in one piece of attention, so that its scores stay in the processor's cache."""
SMALL = 2048
"""Under this many numbers, MLX is done before a hand-over to NumPy would be."""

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
    """[1, heads, tokens, dim] in and out.

    Lanes with the same prefix attend to one copy of it together, and then each to its own cells.
    The two softmaxes are merged by hand, which a fused kernel does not allow.
    """
    _, heads, tokens, _ = queries.shape
    size = heads * sum(view.span.count * view.keys.shape[2] for view in views)
    if queries.dtype != mx.float32 or sinks is not None or size < SMALL:
        return fused_attend(queries, views, scale, sinks)
    result = mx.zeros((tokens, heads, 1, views[0].values.shape[-1]))
    mx.eval(result, queries, [(view.keys, view.values) for view in views])
    out = np.asarray(result)[:, :, 0].swapaxes(0, 1)  # [heads, tokens, dim]
    scaled = np.asarray(queries)[0] * np.float32(scale)
    caches = [(np.asarray(view.keys)[0], np.asarray(view.values)[0]) for view in views]

    memo, key = views[0].span.memo, ("tiles", views[0].window)
    if key not in memo:
        memo[key] = sorted(_tiles(views), key=lambda tile: -tile.size)
    # For the shared cells and for the rest: the values mixed, the top score and the total weight.
    mixed = np.zeros((2, *out.shape), dtype=np.float32)
    top = np.full((2, heads, tokens, 1), -np.inf, dtype=np.float32)
    total = np.zeros_like(top)

    def run(tile: _Tile) -> None:
        keys, values = (array[:, tile.cells] for array in caches[tile.view])
        # The query heads that share a key head become rows of one product.
        grouped = scaled[:, tile.rows].reshape(len(keys), -1, keys.shape[-1])
        scores = (grouped @ keys.swapaxes(1, 2)).reshape(heads, len(tile.rows), -1)
        if tile.bias is not None:
            scores[:, :, -tile.bias.shape[1] :] += tile.bias
        top[tile.part][:, tile.rows] = most = scores.max(axis=-1, keepdims=True)
        scores -= most
        np.exp(scores, out=scores)
        total[tile.part][:, tile.rows] = np.einsum("htc->ht", scores)[..., None]
        product = scores.reshape(len(keys), -1, keys.shape[1]) @ values
        mixed[tile.part][:, tile.rows] = product.reshape(heads, len(tile.rows), -1)

    _in_parallel(run, memo[key], is_worth_it=size > 16 * SMALL)
    share = np.exp(top - top.max(axis=0))
    mixed *= share / (share * total).sum(axis=0)
    np.add(mixed[0], mixed[1], out=out)
    return result.swapaxes(0, 2)


@dataclass(frozen=True)
class _Tile:
    """Some rows against a stretch of one lane's cells."""

    part: int
    view: int
    rows: NDArray[np.int64]
    cells: slice
    bias: Floats | None = None
    """For the last of the cells. Every row sees those before."""

    @property
    def size(self) -> int:
        return len(self.rows) * int(self.cells.stop - self.cells.start)


def _tiles(views: list[LaneView]) -> Iterator[_Tile]:
    by_prefix: dict[object, list[int]] = {}
    for index, view in enumerate(views):
        source = view.span.lane.source  # There is one weak reference for each prefix.
        is_shared = source is not None and view.window is None
        by_prefix.setdefault(id(source) if is_shared else view.span, []).append(index)
    for members in by_prefix.values():
        spans = [views[index].span for index in members]
        rows = [np.arange(span.rows.start, span.rows.stop) for span in spans]
        shared = 0
        if len(members) > 1:
            shared = min(seat.shared for span in spans for seat in span.lane.seats.values())
        if shared:
            for some in _pieces(np.concatenate(rows)):
                yield _Tile(0, members[0], some, slice(0, shared))
        for index, span, own in zip(members, spans, rows, strict=True):
            visible = span.visible(views[index].window)
            visible[:, :shared] = False
            for some in _pieces(own):
                yield _own_tile(index, some, visible[some - own[0]])


def _own_tile(view: int, rows: NDArray[np.int64], visible: NDArray[np.bool_]) -> _Tile:
    seen = np.flatnonzero(visible.any(axis=0))
    cells = slice(seen[0], seen[-1] + 1)
    hidden = np.flatnonzero(~visible[:, cells].all(axis=0))
    if not len(hidden):
        return _Tile(1, view, rows, cells)
    bias = np.where(visible[:, cells][:, hidden[0] :], 0, -np.inf).astype(np.float32)
    return _Tile(1, view, rows, cells, bias)


def _pieces(rows: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    return np.array_split(rows, -(-len(rows) // TILE))


def mask(logits: mx.array, allowed: Bitmask) -> mx.array:
    result = mx.full(logits.shape, -mx.inf)
    logits = logits.astype(mx.float32)
    mx.eval(result, logits)
    keep = np.unpackbits(allowed.view(np.uint8), axis=1, count=logits.shape[1], bitorder="little")
    np.copyto(np.asarray(result), np.asarray(logits), where=keep.view(np.bool_))
    return result


def _swiglu(gate: mx.array, x: mx.array) -> Any:
    is_tuned = getattr(_this_thread, "is_tuned", False)
    if not is_tuned or gate.dtype != mx.float32 or gate.size < SMALL:
        return stock_swiglu(gate, x)
    result = mx.zeros(gate.shape)
    mx.eval(result, gate, x)
    half, out = np.asarray(gate) * np.float32(0.5), np.asarray(result)
    np.tanh(half, out=out)  # silu(g) = g/2 * (1 + tanh(g/2)), which cannot overflow.
    out += 1
    out *= half
    out *= np.asarray(x)
    return result


def _in_parallel(work: Callable[[T], None], pieces: list[T], is_worth_it: bool) -> None:
    """Each thread, this one too, takes the next piece until none is left."""

    def drain(queue: Iterable[T]) -> None:
        for piece in queue:
            work(piece)

    queue = iter(pieces)
    threads = min(CORES, len(pieces)) if is_worth_it else 1
    helping = [_helpers.submit(drain, queue) for _ in range(threads - 1)]
    drain(queue)
    for helper in helping:
        helper.result()
