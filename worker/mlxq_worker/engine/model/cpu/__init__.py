"""Tuning for a CPU, where MLX is slow at products and has no fused kernels. A GPU never runs it.

It swaps leaf functions only: the model, the lanes and the step are the same with it off.
"""

from typing import Any

import mlx.core as mx
from mlx_lm.utils import dequantize_model, get_total_parameters

from mlxq_worker.engine.model.cpu import leaves, linear
from mlxq_worker.engine.model.cpu.attention import attend
from mlxq_worker.engine.model.cpu.leaves import mask

__all__ = ["attend", "choose_types", "mask", "tune"]


def choose_types(network: Any, memory: int) -> None:
    """Keep the large weights in bfloat16, and widen the rest. This reads no weight."""
    # MLX's quantized matmul uses no BLAS, and is many times slower than float32.
    if 4 * get_total_parameters(network) < memory * 2 // 3:
        dequantize_model(network)
        network.eval()
    kept = [(m, m.weight) for m in linear.weights_to_pack(network) if m.weight.dtype == mx.bfloat16]
    network.set_dtype(mx.float32)
    for module, weight in kept:
        module.weight = weight


def tune(network: Any, may_round: bool) -> bool:
    """Pack the weights, and swap the leaves. Return whether products now round to bfloat16."""
    is_half = any(m.weight.dtype == mx.bfloat16 for m in linear.weights_to_pack(network))
    rounds = may_round and is_half and linear.has_bfloat16()
    linear.pack(network, rounds)
    leaves.swap(network)
    return rounds
