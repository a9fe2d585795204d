"""Attention, GELU and layer norm for towers and embedding models, through torch's vector kernels.

MLX's own compute each exponential by itself, on one core, which takes most of an encoder's time.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import torch
from torch.nn import functional

from mlxq_worker.engine.model.cpu.kernels import Floats, computed, forward
from mlxq_worker.engine.model.hooks import intercept
from mlxq_worker.engine.model.libraries import one_blas_thread

stock_attention, stock_layer_norm = mx.fast.scaled_dot_product_attention, mx.fast.layer_norm

_here = threading.local()


def swap(network: Any) -> None:
    """The functions are swapped for the whole process, but act only within `encoding`."""
    mx.fast.scaled_dot_product_attention, mx.fast.layer_norm = attention, layer_norm  # type: ignore[assignment]
    # mlx-vlm's helper pads heads for Metal's kernel, and is compiled, so it cannot call torch.
    for name in {"mlx_vlm.models.base", *(type(each).__module__ for each in network.modules())}:
        if hasattr(source := sys.modules.get(name), "ensure_fused_sdpa"):
            source.ensure_fused_sdpa = _unpadded_attention  # type: ignore[union-attr]
    for module in network.modules():
        if type(module) is nn.GELU and (kind := _kind_of_gelu(module)):
            intercept(module, lambda _, x, kind=kind: _run(functional.gelu, x, approximate=kind))


def encoding(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _here.is_encoding = True
    try:
        with one_blas_thread():
            return forward(run, *args, **kwargs)
    finally:
        _here.is_encoding = False


def attention(queries: mx.array, keys: mx.array, values: mx.array, **how: Any) -> mx.array:
    mask = how.get("mask")
    is_usual = queries.shape == keys.shape == values.shape and how.get("sinks") is None
    if not (_suits(queries) and is_usual) or isinstance(mask, str):
        return stock_attention(queries, keys, values, **how)
    arrays = (queries, keys, values) if mask is None else (queries, keys, values, mask)
    return _run(functional.scaled_dot_product_attention, *arrays, scale=how["scale"])


def layer_norm(x: mx.array, weight: Any, bias: Any, eps: float, **more: Any) -> mx.array:
    if not _suits(x) or weight is None or bias is None:
        return stock_layer_norm(x, weight, bias, eps, **more)

    def norm(x: Any, weight: Any, bias: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)

    return _run(norm, x, weight, bias)


def _unpadded_attention(q: Any, k: Any, v: Any, scale: float, mask: Any = None) -> mx.array:
    return attention(q, k, v, scale=scale, mask=mask)


def _suits(x: mx.array) -> bool:
    return getattr(_here, "is_encoding", False) and x.dtype == mx.float32


def _kind_of_gelu(module: Any) -> str | None:
    return {"none": "none", "precise": "tanh", "tanh": "tanh"}.get(module._approx)  # noqa: SLF001


def _run(kernel: Callable[..., Any], *arrays: mx.array, **options: Any) -> mx.array:
    def write(out: Floats) -> None:
        tensors = [torch.from_numpy(np.asarray(array)) for array in arrays]
        torch.from_numpy(out).copy_(kernel(*tensors, **options))

    return computed(arrays[0].shape, write, arrays)
