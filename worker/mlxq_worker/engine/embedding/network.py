"""Loads mlx-vlm's network for an embedding model, so that it computes what transformers would."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx

from mlxq_worker.engine.embedding.stages import Stages
from mlxq_worker.engine.model.configs import with_older_keys
from mlxq_worker.engine.model.hooks import intercept

FAMILIES = {
    **{name: name for name in ("bert", "xlm-roberta", "modernbert", "qwen3", "gemma3_text")},
    **dict.fromkeys(("roberta", "camembert"), "xlm-roberta"),
}
"""Each `model_type` that is tested against transformers, with mlx-vlm's family that runs it."""


def load_network(folder: Path, stages: Stages) -> Any:
    """No weight is read yet. Raises `ValueError` for a model that mlx-vlm would run wrongly."""
    from mlx_vlm.embedding_loader import load_embedding_model

    config = with_older_keys(stages.config)
    if (family := FAMILIES.get(kind := config.get("model_type", ""))) is None:
        known = ", ".join(FAMILIES)
        raise ValueError(f"its model_type is {kind!r}, and mlxq makes embeddings with {known}")
    is_one_way = config.get("is_causal", family == "qwen3") or config.get("is_decoder", False)
    if family != "gemma3_text" and is_one_way != (family == "qwen3"):
        raise ValueError("its config.json changes which way attention looks, and mlx-vlm would not")
    is_gemma = family == "gemma3_text"
    if is_gemma and not (config.get("use_bidirectional_attention") and stages.has_dense):
        raise ValueError("mlx-vlm runs this family only with attention both ways and Dense stages")
    if stages.has_dense and not is_gemma:
        raise ValueError("mlx-vlm does not run the Dense stage of this family")
    network: Any = load_embedding_model(folder, lazy=True, config=config | {"model_type": family})
    network.pooling_config = stages.pooling
    if is_gemma:
        _keep_windows(network, radius=config["sliding_window"] // 2)
    elif family == "modernbert":
        intercept(network, lambda masks, *given: tuple(map(_seen, masks(*given))), "_masks")
    return network


def _seen(additive: mx.array) -> mx.array:
    """Return the mask as booleans, where padding sees itself. A row that sees nothing is NaN."""
    return (additive == 0) | mx.eye(additive.shape[-1], dtype=mx.bool_)


def _keep_windows(network: Any, radius: int) -> None:
    """mlx-vlm lets Gemma's sliding layers see all of a long input, which changes its vector."""

    def attend(attention: Callable[..., Any], x: mx.array, mask: mx.array, cache: Any) -> Any:
        places = mx.arange(x.shape[1])
        is_near = mx.abs(places[:, None] - places) <= radius
        return attention(x, _seen(mask) & is_near, cache)

    for layer in network.layers:
        if layer.self_attn.is_sliding:
            intercept(layer.self_attn, attend)
