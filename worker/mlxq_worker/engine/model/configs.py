"""Reads a config that transformers 5 has saved as MLX's models expect it.

transformers 5 moved the settings of RoPE into `rope_parameters`. Most of MLX's families read only
the older keys, and without them they load with their own defaults and give wrong answers.
"""

from typing import Any

Config = dict[str, Any]

_FULL_THETA = ("rope_theta", "rope_global_base_freq", "global_rope_theta")
_SLIDING_THETA = ("rope_local_base_freq", "local_rope_theta")


def with_older_keys(config: Config) -> Config:
    """Return the config with each setting under its older keys too, unless it has those."""
    rope = config.get("rope_parameters") or {}
    full = rope.get("full_attention") or rope
    older = {
        **dict.fromkeys(_FULL_THETA, full.get("rope_theta")),
        **dict.fromkeys(_SLIDING_THETA, (rope.get("sliding_attention") or {}).get("rope_theta")),
        "partial_rotary_factor": rope.get("partial_rotary_factor"),
        "sliding_window_pattern": config.get("_sliding_window_pattern"),
    }
    if (kind := full.get("rope_type", "default")) != "default":
        older["rope_scaling"] = {"type": kind, **full}
    added = {key: value for key, value in older.items() if value and config.get(key) is None}
    if isinstance(text := config.get("text_config"), dict):
        added["text_config"] = with_older_keys(text)
    return config | added
