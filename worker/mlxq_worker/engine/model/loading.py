"""Loads a model through mlx-lm, and chooses how to run it."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_lm
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
)
from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]
from mlx.utils import tree_flatten
from mlx_lm.models.cache import make_prompt_cache

from mlxq.errors import SetupError
from mlxq_worker.engine import HAS_FAST_BLAS
from mlxq_worker.engine.cache.memory import Footprint
from mlxq_worker.engine.model import attention, cpu, head
from mlxq_worker.engine.model.cpu import kernels
from mlxq_worker.engine.model.device import Device, this_device, with_kernels
from mlxq_worker.engine.model.footprint import measure_footprint
from mlxq_worker.engine.model.packed import PackedRunner
from mlxq_worker.engine.model.plain import PlainRunner
from mlxq_worker.engine.model.probe import SAMPLE_TEXT, probe
from mlxq_worker.engine.model.runner import Runner
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.prompt.vocabulary import Bitmask, Vocabulary

log = logging.getLogger(__name__)

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "model_max_length")
_HEADS_KEYS = ("num_attention_heads", "n_head", "n_heads")
_NO_CONTEXT_LIMIT = 1 << 20


@dataclass(frozen=True)
class Model:
    runner: Runner
    mask: Callable[[mx.array, Bitmask], mx.array]
    tokenizer: Any
    vocabulary: Vocabulary
    context: int
    spare_bytes: int
    """The part of the memory budget that the weights leave."""
    footprint: Footprint


def device_for(options: Options) -> Device:
    """Return the device's defaults, with the CPU tuning if it is wanted and its kernels build."""
    device = this_device()
    is_tuned = options.cpu_tuning and not device.is_gpu and kernels.library() is not None
    return with_kernels(device) if is_tuned else device


def load(source: str, options: Options, device: Device) -> Model:
    """Load a model.

    Call this on the thread that will run it, since MLX's streams belong to a thread.
    """
    network, tokenizer, config = _read(source, options.adapter)
    memory = options.memory or device.memory
    is_tuned = device.has_kernels
    weights = _choose_types(network, device, memory)
    if not device.is_gpu and not HAS_FAST_BLAS:
        log.warning("OpenBLAS is missing, so MLX's own products are 50 times slower: install it")
    if weights >= memory:  # The weights are still lazy, so nothing has been read yet.
        raise SetupError(
            f"the model {source} needs {weights / 1e9:.2f} GB for its weights alone, and the "
            f"budget is {memory / 1e9:.2f} GB; choose a smaller model, or raise --memory"
        )
    mx.set_cache_limit(min(device.buffer_cache, (memory - weights) // 10))
    if options.wire_memory:
        _wire(min(memory, device.memory))
    rounds = is_tuned and device.needs_float32 and cpu.tune(network, options.bfloat16)
    mx.eval(network.parameters())
    mx.clear_cache()

    caches = make_prompt_cache(network)
    vocabulary = Vocabulary(tokenizer, network(mx.array([[0]]), cache=caches).shape[-1])
    config = {**config, **config.get("text_config", {})}
    context = next((config[key] for key in _CONTEXT_KEYS if config.get(key)), _NO_CONTEXT_LIMIT)
    lane_cells = device.lane_cells

    def packed(has_shortcuts: bool) -> PackedRunner:
        return PackedRunner(
            network,
            caches,
            lane_cells,
            cpu.attend if is_tuned else attention.attend,
            short_tail=options.short_tail and has_shortcuts,
            small_head=options.small_head and has_shortcuts,
        )

    runner: Runner = PlainRunner(network)
    if options.packed:
        runner = _choose(source, network, packed, vocabulary.encode(SAMPLE_TEXT), context, rounds)
    mask = cpu.mask if is_tuned else head.mask
    heads = next((config[key] for key in _HEADS_KEYS if isinstance(config.get(key), int)), 32)
    footprint = measure_footprint(runner, caches, heads, vocabulary.size, lane_cells)
    return Model(runner, mask, tokenizer, vocabulary, context, memory - weights, footprint)


def weigh(source: str, device: Device) -> int:
    """Return the least memory that a model's weights can take, without reading them."""
    return _choose_types(_read(source, None)[0], device, 0)


def _choose_types(network: Any, device: Device, memory: int) -> int:
    """Give the weights the types that the device needs, and return their size in bytes."""
    if device.has_kernels and device.needs_float32:
        cpu.choose_types(network, memory)
    elif device.needs_float32:
        network.set_dtype(mx.float32)
    return sum(array.nbytes for _, array in tree_flatten(network.parameters()))  # type: ignore


def _wire(memory: int) -> None:
    """Keep MLX's arrays in RAM, where macOS would otherwise compress or swap them out."""
    if not mx.metal.is_available():
        log.warning("--wire-memory has no effect here, since only Metal can wire memory")
        return
    try:
        mx.set_wired_limit(memory)
    except (ValueError, RuntimeError) as error:
        raise SetupError(f"--wire-memory: {error} Lower --memory, or leave the flag out") from None


def _choose(
    source: str,
    network: Any,
    packed: Callable[[bool], PackedRunner],
    tokens: list[int],
    context: int,
    rounds: bool,
) -> Runner:
    """Return the fastest runner that agrees with plain decoding."""
    for has_shortcuts in (True, False):
        try:
            runner = packed(has_shortcuts)
            problem = probe(runner, PlainRunner(network), tokens, context, rounds)
        except Exception as error:  # Model code may do anything with our stand-ins.
            problem = f"{type(error).__name__}: {error}"
        if problem is None:
            return runner
    fallback = "It falls back to one sequence for each call of the model, which is right but slower"
    log.warning("%s cannot use the packed step (%s). %s.", source, problem, fallback)
    return PlainRunner(network)


def _read(source: str, adapter: str | None) -> tuple[Any, Any, dict[str, Any]]:
    folder = Path(source).expanduser()
    if folder.exists() and not (folder / "config.json").exists():
        raise SetupError(f"cannot load the model {source}: it is not a folder with a config.json")
    if adapter and not (Path(adapter).expanduser() / "adapter_config.json").exists():
        raise SetupError(f"the adapter {adapter} is not a folder with an adapter_config.json")
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        return mlx_lm.load(  # type: ignore[no-any-return]
            str(folder) if folder.exists() else source,
            adapter_path=adapter and str(Path(adapter).expanduser()),
            lazy=True,
            return_config=True,
        )
    except HFValidationError:
        cause = "there is no such folder, and it is not a Hugging Face id"
    except GatedRepoError:
        cause = (
            f"it is gated. Accept its licence at https://huggingface.co/{source}, and set HF_TOKEN "
            "to a token of the same account"
        )
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        answer = str(error).strip().splitlines()[0]
        cause = f"there is no such folder, and Hugging Face did not supply it ({answer})"
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403):
            cause += ". Check its id. If it is private, or gated by a licence that you have "
            cause += "accepted, set HF_TOKEN to a token that can read it"
    except Exception as error:
        cause = " ".join(str(error).split())[:400] or type(error).__name__
    with_adapter = f" with the adapter {adapter}" if adapter else ""
    raise SetupError(f"cannot load the model {source}{with_adapter}: {cause}")
