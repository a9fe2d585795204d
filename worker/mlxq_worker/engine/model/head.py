"""The output head and its mask. Logits are computed only for the tokens that a grammar allows."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np

from mlxq_worker.engine.model.hooks import child_named, stock_type
from mlxq_worker.engine.prompt.vocabulary import Bitmask

FEW = 512
"""A row that allows more tokens than this gets the whole head."""


def find_head(network: Any) -> tuple[Any, str] | None:
    """Return the module and the method that make logits, if each token is a row of weights."""
    head = child_named(network, ("lm_head",))
    if head is not None:
        return (head, "__call__") if stock_type(head) in (nn.Linear, nn.QuantizedLinear) else None
    tied = child_named(network, ("embed_tokens",))
    return (
        (tied, "as_linear") if stock_type(tied) in (nn.Embedding, nn.QuantizedEmbedding) else None
    )


def run_head(
    head: Any, whole: Callable[[mx.array], mx.array], hidden: mx.array, allowed: Bitmask | None
) -> mx.array:
    """Return [rows, 1, vocabulary]. The logit of a token that is not allowed may be left at 0."""
    if allowed is None:
        return whole(hidden)
    is_narrow = np.bitwise_count(allowed.view(np.uint32)).sum(axis=1) <= FEW
    # Merging the two kinds of row costs more than a few narrow ones save.
    if 2 * is_narrow.sum() < len(is_narrow):
        return whole(hidden)
    any_row = np.bitwise_or.reduce(allowed[is_narrow], axis=0)
    tokens = np.flatnonzero(np.unpackbits(any_row.view(np.uint8), bitorder="little"))
    if not len(tokens):
        return whole(hidden)

    narrow, columns = mx.array(np.flatnonzero(is_narrow)), mx.array(tokens)
    few = _logits_of(head, hidden[narrow, 0], columns)  # [narrow rows, tokens]
    logits = mx.zeros((len(hidden), len(head.weight)), few.dtype)
    if not is_narrow.all():
        wide = mx.array(np.flatnonzero(~is_narrow))
        logits[wide] = whole(hidden[wide])[:, 0]
    logits[narrow[:, None], columns] = few
    return logits[:, None]


def mask(logits: mx.array, allowed: Bitmask) -> mx.array:
    bits = mx.array(1, mx.uint32) << mx.arange(32, dtype=mx.uint32)
    words = mx.array(allowed.view(np.uint32))[:, :, None]  # [rows, words, 1]
    keep = (words & bits).astype(mx.bool_).flatten(1)[:, : logits.shape[1]]
    return mx.where(keep, logits, -mx.inf)


def _logits_of(head: Any, hidden: mx.array, tokens: mx.array) -> mx.array:
    if "scales" in head:
        logits = mx.quantized_matmul(
            hidden,
            head.weight[tokens],
            scales=head.scales[tokens],
            biases=None if head.get("biases") is None else head.biases[tokens],
            group_size=head.group_size,
            bits=head.bits,
            mode=head.mode,
        )
    else:
        logits = hidden @ head.weight[tokens].T
    return logits + head.bias[tokens] if "bias" in head else logits
