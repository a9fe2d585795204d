"""What differs between the families of models that can see. Nothing here imports mlx-vlm."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlx_lm.models import llama

from mlxq_worker.engine.model.configs import Config


@dataclass(frozen=True)
class Family:
    placeholder: Callable[[Any], str]
    """Given the processor, it returns what the chat template writes for one image."""
    looks_ahead: Callable[[Config], bool] = lambda config: False
    """Given the language model's config, it says if an image's tokens all attend to each other."""
    has_three_axes: bool = False
    """Whether an image's tokens have positions in time, height and width."""
    is_scaled_twice: bool = False
    """Whether mlx-vlm's embeddings have the scale that mlx-lm's model gives its input as well."""
    has_llama_inside: bool = False
    """mlx-lm does not know the family, whose language model is a Llama and takes only parts."""


_IDEFICS = Family(lambda p: p.image_token, has_llama_inside=True)
_QWEN = Family(
    lambda p: p.vision_start_token + p.image_token + p.vision_end_token, has_three_axes=True
)
FAMILIES = {
    "idefics3": _IDEFICS,
    "smolvlm": _IDEFICS,
    "qwen3_5": _QWEN,
    "qwen3_5_moe": _QWEN,
    "gemma3": Family(lambda p: p.boi_token, looks_ahead=lambda config: True),
    "gemma4": Family(
        lambda p: p.image_token,
        looks_ahead=lambda config: config.get("use_bidirectional_attention") == "vision",
        is_scaled_twice=True,
    ),
}


def family_of(config: Config) -> Family | None:
    return FAMILIES.get(config.get("model_type", "")) if "vision_config" in config else None


class InnerLlama(llama.Model):  # type: ignore[misc]
    """mlx-lm's Llama, which picks its own weights out of a checkpoint that also has a tower."""

    def sanitize(self, weights: dict[str, Any]) -> Any:
        own = {}
        for name, weight in weights.items():
            inner = re.sub(r"^(model\.text_model|language_model)\.", "", name)
            if inner.startswith("lm_head."):
                own[inner] = weight
            elif inner != name:
                own[f"model.{inner}"] = weight
        return super().sanitize(own)


class InnerLlamaArgs:
    @staticmethod
    def from_dict(config: Config) -> Any:
        return llama.ModelArgs.from_dict({"tie_word_embeddings": False, **config["text_config"]})
