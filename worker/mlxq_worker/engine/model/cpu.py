"""Tuning for a CPU, where MLX's exp is scalar and its attention unfused. A GPU never runs it.

It swaps leaf functions only: the model, the lanes and the step are the same with it off. Results
are written straight into an MLX buffer, because `mx.array` copies one element at a time.
"""

import ctypes
import functools
import logging
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.models.activations import swiglu as stock_swiglu
from mlx_lm.utils import dequantize_model, get_total_parameters
from numpy.typing import NDArray

from mlxq_worker.engine.model.attention import LaneView
from mlxq_worker.engine.model.attention import attend as fused_attend
from mlxq_worker.engine.model.hooks import intercept, rebind
from mlxq_worker.engine.prompt.vocabulary import Bitmask

log = logging.getLogger(__name__)

CORES = min(8, os.cpu_count() or 1)
LANE_CELLS = 2048
"""Our attention skips other jobs' cells, so lanes can be as wide as they are on a GPU."""
SMALL = 2048
"""An array of fewer numbers stays in MLX, which finishes before NumPy could be handed it."""

_this_thread = threading.local()
_helpers = ThreadPoolExecutor(max(1, CORES - 1), "mlxq-cpu")


def tune(network: Any, memory: int) -> None:
    """Unpack quantized weights if there is room, and swap the activation for this model."""
    # MLX's quantized matmul uses no BLAS, and is many times slower than float32.
    if 4 * get_total_parameters(network) < memory * 2 // 3:
        dequantize_model(network)
        network.eval()
    intercept(network, _tuned_call)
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
    """Attend with the kernel in cpu.cpp. The queries and the result are [1, heads, tokens, dim]."""
    _, heads, tokens, dim = queries.shape
    _, key_heads, _, value_dim = views[0].values.shape
    kernel = _kernel()
    if not kernel or queries.dtype != mx.float32 or sinks is not None or value_dim % 16:
        return fused_attend(queries, views, scale, sinks)
    result = mx.zeros((tokens, heads, 1, value_dim))
    mx.eval(result, queries, [(view.keys, view.values) for view in views])

    arrays, lanes = [], []  # The kernel gets bare addresses, so the arrays are held here.
    for view in views:
        span, key = view.span, ("visible", view.window)
        if key not in span.memo:
            span.memo[key] = np.ascontiguousarray(span.visible(view.window))
        keys, values = _in_rows(view.keys), _in_rows(view.values)
        arrays += [keys, values]
        addresses = [keys.ctypes.data, values.ctypes.data]
        strides = [keys.strides[0] // 4, values.strides[0] // 4]
        sizes = [keys.shape[1], span.rows.start, span.count]
        lanes.append([*addresses, *strides, span.memo[key].ctypes.data, *sizes])
    source = _in_rows(queries, is_packed=False)
    addresses = [source.ctypes.data, np.asarray(result).ctypes.data]
    strides = [stride // 4 for stride in source.strides[:2]]
    sizes = [heads, key_heads, dim, value_dim, len(lanes)]
    layer, table = np.array([*addresses, *strides, *sizes, 0]), np.array(lanes)

    call = functools.partial(kernel, layer.ctypes.data, table.ctypes.data, scale)
    helping = [_helpers.submit(call) for _ in range(min(CORES - 1, tokens // 4))]
    call()
    for helper in helping:
        helper.result()
    return result.swapaxes(0, 2)


def _in_rows(array: mx.array, is_packed: bool = True) -> NDArray[np.float32]:
    """Return [heads, rows, dim] with contiguous rows, which are back to back if `is_packed`."""
    view = np.asarray(array)[0]
    is_usable = view[0].flags.c_contiguous if is_packed else view.strides[2] == view.itemsize
    return view if is_usable else np.ascontiguousarray(view)


@functools.cache
def _kernel() -> Callable[[int, int, float], None] | None:
    """Compile cpu.cpp, or return None.

    MLX needs g++ on a CPU anyway, for its compiled functions.
    """
    source = Path(__file__).with_suffix(".cpp")
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder) / "attention.so")
        flags = ["-O3", "-march=native", "-std=c++17", "-shared", "-fPIC", "-w"]
        try:
            subprocess.run(["g++", *flags, "-o", library, source], check=True, capture_output=True)
            function = ctypes.CDLL(library).attend
        except (OSError, subprocess.CalledProcessError) as error:
            log.warning("attention runs on MLX's slower code, since ours did not build: %s", error)
            return None
    function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_float]
    function.restype = None
    return function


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
