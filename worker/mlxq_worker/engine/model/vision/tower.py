"""mlx-vlm's processor and vision tower for one model. Only the encoder's thread may use them."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten

from mlxq_worker.engine.model import cpu
from mlxq_worker.engine.model.device import Device
from mlxq_worker.engine.model.hooks import intercept
from mlxq_worker.engine.model.vision.families import Family
from mlxq_worker.engine.prompt.images import Floats, Integers


@dataclass(frozen=True)
class Processed:
    """One image as the processor gives it. That is quick, and shows what the tower would cost."""

    text: str
    tokens: int
    inputs: dict[str, Any]


class Tower:
    def __init__(self, folder: Path, family: Family, device: Device) -> None:
        """No weight is read until `load`."""
        from mlx_vlm.utils import load_model, load_processor

        self._model: Any = load_model(folder, lazy=True)
        self._processor: Any = load_processor(
            folder, add_detokenizer=False, trust_remote_code=False
        )
        self._family, self._device = family, device
        self._is_wanted: Callable[[], bool] = lambda: True
        config = self._model.config
        self.placeholder = family.placeholder(self._processor)
        self.image_token: int = getattr(config, "image_token_index", None) or config.image_token_id
        self.width: int = config.text_config.hidden_size
        self.rotate = self._drop_language_model()
        cpu.choose_types_for(device, self._model, memory=0)
        self.nbytes = sum(array.nbytes for _, array in tree_flatten(self._model.parameters()))  # type: ignore

    def load(self, may_round: bool) -> None:
        if self._device.has_kernels:
            cpu.tune_encoder(self._model, may_round)
        mx.eval(self._model.parameters())
        for module in self._model.modules():
            for name in ("layers", "blocks"):
                for layer in module[name] if isinstance(module.get(name), list) else ():
                    intercept(layer, self._run_layer)

    def process(self, image: Any) -> Processed:
        given = {"text": [self.placeholder], "images": [image], "add_special_tokens": False}
        inputs = dict(self._processor(**given))
        ids = np.array(inputs["input_ids"])[0]
        text = self._processor.tokenizer.decode(ids.tolist(), clean_up_tokenization_spaces=False)
        return Processed(text, int((ids == self.image_token).sum()), inputs)

    def activations(self, image: Processed) -> int:
        """Estimate the bytes that encoding takes. Some towers keep every layer's output."""
        vision, (first, *_) = self._model.config.vision_config, self._calls(image)
        pixels = first["pixel_values"].size // 3 // getattr(vision, "temporal_patch_size", 1)
        patches = pixels // vision.patch_size**2
        heads = getattr(vision, "num_heads", None) or vision.num_attention_heads
        layers = getattr(vision, "depth", None) or vision.num_hidden_layers
        each = vision.hidden_size * (8 + layers) + 3 * vision.intermediate_size
        # Only MLX's own attention on a CPU holds all of its scores at once.
        each += 0 if self._device.is_gpu or self._device.has_kernels else 2 * heads * patches
        return int(patches * each * (4 if self._device.needs_float32 else 2))

    def encode(
        self, image: Processed, is_wanted: Callable[[], bool]
    ) -> tuple[Floats, Integers | None]:
        """Return the features and the offsets. Raises `CancelledError` once they are not wanted."""
        self._is_wanted, features, offsets = is_wanted, [], None
        for inputs in self._calls(image):
            places = np.flatnonzero(np.array(inputs["input_ids"])[0] == self.image_token)
            found = cpu.encode_on(self._device, self._model.get_input_embeddings, **inputs)
            features.append(np.array(found.inputs_embeds[0].astype(mx.float32))[places])
            if self._family.has_three_axes:
                positions = np.array(found.position_ids)[:, 0, places].T.astype(np.int64)
                offsets = positions - positions.min()
        scale = self.width**-0.5 if self._family.is_scaled_twice else 1
        return np.concatenate(features) * np.float32(scale), offsets

    def _calls(self, image: Processed) -> Iterator[dict[str, Any]]:
        """An image that was split into tiles is encoded a tile at a time, which bounds memory."""
        inputs = image.inputs
        if inputs["pixel_values"].ndim < 5:
            yield inputs
            return
        tiles = inputs["pixel_values"].shape[1]
        ids = mx.full((1, image.tokens // tiles), self.image_token)
        tiled = [name for name in ("pixel_values", "pixel_attention_mask") if name in inputs]
        for at in range(tiles):
            yield {"input_ids": ids, **{name: inputs[name][:, at : at + 1] for name in tiled}}

    def _run_layer(self, layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Wait for each layer, so that the engine's steps reach the device between two of them."""
        if not self._is_wanted():
            raise CancelledError
        mx.eval(output := layer(*args, **kwargs))
        return output

    def _drop_language_model(self) -> Any:
        """mlx-lm has those weights already. Return the rotation for three axes, if there is one."""
        language = self._model.language_model
        inner = language.get("model", language)
        rotate = None
        if self._family.has_three_axes:
            attention = next(layer.self_attn for layer in inner.layers if "self_attn" in layer)
            rotate = attention.rotary_emb.apply_rotary
        is_half = not self._device.needs_float32
        kind = inner.norm.weight.dtype if is_half else mx.float32
        inner.clear()
        language.pop("lm_head", None)
        # mlx-vlm embeds the text around an image as well, and only the image's rows are kept.
        inner.embed_tokens = lambda ids: mx.zeros((*ids.shape, self.width), kind)
        inner.hidden_size_per_layer_input = 0
        for name in ("audio_tower", "embed_audio"):
            self._model.pop(name, None)
            setattr(self._model, name, None)
        return rotate
