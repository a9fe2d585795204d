"""Reads from a model's own files how sentence-transformers would run it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlxq.files import read_json

_ONE_POOLING = {"qwen3": "lasttoken", "gemma3_text": "mean"}
"""A converted model often lacks its folder of pooling. These families have only one kind."""


@dataclass(frozen=True)
class Stages:
    config: dict[str, Any]
    pooling: dict[str, Any]
    has_dense: bool
    normalises: bool
    lowers_case: bool
    max_tokens: int | None
    dimensions: int | None
    """The length to which its vectors are cut, if it was saved with one."""
    modalities: list[str] | None
    """The kinds of input that it takes, if its files say."""
    prompts: dict[str, str]
    """The prefixes that a job may ask for by name, such as `query`."""
    default_prompt: str | None


def read_stages(folder: Path) -> Stages:
    def optional(name: str) -> Any:
        return read_json(folder / name) if (folder / name).exists() else {}

    config = read_json(folder / "config.json")
    paths = {m["type"].rpartition(".")[2]: m["path"] for m in read_json(folder / "modules.json")}
    if unknown := sorted(paths.keys() - {"Transformer", "Pooling", "Dense", "Normalize"}):
        raise ValueError(f"its modules.json has the stage {unknown[0]}, which mlxq cannot run")
    pooling = optional(name := f"{paths.get('Pooling', '1_Pooling')}/config.json")
    if not pooling:
        if config.get("model_type") not in _ONE_POOLING:
            raise ValueError(
                f"it lacks {name}, which says how to pool; copy that from the original"
            )
        pooling = {"pooling_mode": _ONE_POOLING[config["model_type"]]}
    own, shared = (
        optional("sentence_bert_config.json"),
        optional("config_sentence_transformers.json"),
    )
    return Stages(
        config=config,
        pooling=pooling,
        has_dense="Dense" in paths,
        normalises="Normalize" in paths,
        lowers_case=bool(own.get("do_lower_case")),
        max_tokens=own.get("max_seq_length"),
        dimensions=shared.get("truncate_dim"),
        modalities=list(own["modality_config"]) if own.get("modality_config") else None,
        prompts=shared.get("prompts") or {},
        default_prompt=shared.get("default_prompt_name"),
    )
