"""A LoRA adapter as it travels to the workers: its weights, and what they were trained for."""

import hashlib
import math
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from mlxq.errors import SetupError
from mlxq.files import opened, read_json
from mlxq.names import worker_name

CONFIG, WEIGHTS = "adapter_config.json", "adapters.safetensors"
"""These are mlx-lm's own names."""
UNFINISHED = "unfinished"
"""`mlxq learn` works in this folder within its own."""
MAX_ADAPTER_BYTES = 1 << 30
DIGEST = re.compile("[0-9a-f]{64}")
TYPES = ("F32", "F16", "BF16")
AS_THE_WORKERS_OWN = "To use it, start a worker with it as --adapter"


class Description(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    scale: float
    numbers: int
    """How many weights it has."""
    model: str | None = None
    """The last part of the id or the folder of the model that it was trained on."""
    trained_on: str | None = None
    """A digest of that model's weights, if `mlxq learn` made the adapter."""
    system: str | None = None
    """The system message under which `mlxq learn` trained it, with no schema shown."""


class Adapter(NamedTuple):
    description: Description
    data: bytes
    """Its weights, as safetensors."""

    @property
    def digest(self) -> str:
        whole = hashlib.sha256(self.description.model_dump_json().encode())
        whole.update(self.data)
        return whole.hexdigest()


def read_adapter(folder: Path) -> Adapter:
    """Raises `SetupError` unless the folder holds an adapter that a job can have."""
    if not (folder / CONFIG).is_file():
        require_finished(folder)
        raise SetupError(f"the adapter {folder} is not a folder with an {CONFIG}")
    config = read_json(folder / CONFIG)
    match config:
        case {"lora_parameters": {"scale": int() | float() as scale}} if math.isfinite(scale):
            kind, model = config.get("fine_tune_type", "lora"), config.get("model")
        case {"fine_tune_type": "full" as kind}:
            pass
        case _:
            raise SetupError(f"{folder / CONFIG} is not mlx-lm's: it has no lora_parameters.scale")
    if kind != "lora":
        raise SetupError(f"{folder} is a {kind!r:.40} fine-tune, and no LoRA. {AS_THE_WORKERS_OWN}")
    with opened(folder / WEIGHTS) as file:
        if len(data := file.read(MAX_ADAPTER_BYTES + 1)) > MAX_ADAPTER_BYTES:
            raise SetupError(
                f"{folder / WEIGHTS} is past the limit of {MAX_ADAPTER_BYTES >> 20:,} MiB"
            )
    try:
        numbers = sum(math.prod(each["shape"]) for pair in pairs_in(data).values() for each in pair)
    except ValueError as error:
        raise SetupError(f"{folder / WEIGHTS}: {error}") from None
    name = worker_name(model) if isinstance(model, str) and model else None
    described = Description(
        scale=scale,
        numbers=numbers,
        model=name,
        trained_on=_noted(config, "trained_on"),
        system=_noted(config, "system"),
    )
    return Adapter(described, data)


def require_finished(folder: Path) -> None:
    if (folder / UNFINISHED).is_dir():
        raise SetupError(f"`mlxq learn` has not finished {folder}; run its command again")


def trained_on(folder: Path) -> str | None:
    return _noted(read_json(folder / CONFIG), "trained_on")


def _noted(config: Any, key: str) -> str | None:
    match config:
        case {"mlxq": dict(own)} if isinstance(own.get(key), str):
            return str(own[key])
    return None


def pairs_in(data: bytes) -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
    """Return each layer's two matrices, each with its `dtype`, its `shape` and its raw `data`.

    Raises `ValueError`. Safetensors hold numbers alone, so nothing in them is ever run.
    """
    from safetensors import SafetensorError, deserialize

    try:
        tensors = dict(deserialize(data))  # type: ignore[no-untyped-call]
    except SafetensorError:
        raise ValueError("it is not a whole file of safetensors") from None
    pairs = {}
    for layer in dict.fromkeys(name.rpartition(".")[0] for name in tensors):
        pair = [tensors.pop(f"{layer}.lora_{side}", None) for side in "ab"]
        shapes = [each["shape"] for each in pair if each and each["dtype"] in TYPES]
        if list(map(len, shapes)) != [2, 2] or not shapes[0][1] == shapes[1][0] > 0:
            message = f"{layer!r:.100} has no plain pair of LoRA matrices, as with experts"
            raise ValueError(f"{message}. {AS_THE_WORKERS_OWN}")
        pairs[layer] = pair[0], pair[1]
    if tensors or not pairs:
        raise ValueError("it has no weights, or others than lora_a and lora_b")
    return pairs


def fingerprint_with(fingerprint: str, digest: str) -> str:
    """Return the fingerprint of a model with a job's adapter."""
    return hashlib.sha256(f"{fingerprint} {digest}".encode()).hexdigest()[:32]
