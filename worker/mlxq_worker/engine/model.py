"""Loading a model through mlx-lm, and choosing how to run it."""

import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_lm
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]
from mlx.utils import tree_flatten
from mlx_lm.models.cache import CacheList, make_prompt_cache

from mlxq.errors import JobError, SetupError
from mlxq_worker.engine import HAS_FAST_BLAS, attention, cpu
from mlxq_worker.engine.device import Device
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.plain import PlainRunner
from mlxq_worker.engine.probe import SAMPLE_TEXT, probe
from mlxq_worker.engine.runner import Runner
from mlxq_worker.engine.step import PackedRunner
from mlxq_worker.engine.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "model_max_length")
_NO_CONTEXT_LIMIT = 1 << 20


@dataclass(frozen=True)
class Footprint:
    """The memory that a sequence's cache takes."""

    per_token: int
    fixed: int

    def of(self, tokens: int) -> int:
        return self.fixed + self.per_token * tokens

    def require(self, tokens: int, budget: int) -> None:
        """Refuse a sequence that would not fit even alone."""
        if self.of(tokens) > budget:
            raise JobError(
                "too_large",
                f"the job's {tokens:,} tokens need {self.of(tokens) / 1e6:,.1f} MB of cache, and "
                f"this worker has {budget / 1e6:,.1f} MB; shorten it",
            )


@dataclass(frozen=True)
class Model:
    runner: Runner
    tokenizer: Any
    vocabulary: Vocabulary
    context: int
    weight_bytes: int
    footprint: Footprint


def load(source: str, options: Options, device: Device) -> Model:
    """Call this on the thread that will run the model: MLX's streams belong to a thread."""
    mx.set_cache_limit(device.buffer_cache)
    network, tokenizer, config = _read(source)
    is_tuned = options.cpu_tuning and not device.is_gpu
    if not device.is_gpu:
        network.set_dtype(mx.float32)  # BLAS serves no other type.
        if not HAS_FAST_BLAS:
            log.warning("OpenBLAS is missing, so MLX is about 50 times slower: install it")
    mx.eval(network.parameters())
    if is_tuned:
        cpu.tune(network)

    caches = make_prompt_cache(network)
    vocabulary = Vocabulary(tokenizer, network(mx.array([[0]]), cache=caches).shape[-1])
    config = {**config, **config.get("text_config", {})}
    context = next((config[key] for key in _CONTEXT_KEYS if config.get(key)), _NO_CONTEXT_LIMIT)

    runner: Runner = PlainRunner(network)
    if options.packed:
        try:
            attend = cpu.attend if is_tuned else attention.attend
            packed = PackedRunner(network, options.lane_cells or device.lane_cells, attend)
            problem = probe(packed, PlainRunner(network), vocabulary.encode(SAMPLE_TEXT), context)
        except (
            Exception
        ) as error:  # Model code may do anything with the stand-ins that it is given.
            problem = f"{type(error).__name__}: {error}"
        if problem is None:
            runner = packed
        else:
            log.warning(
                "%s cannot use the packed step (%s). It falls back to one sequence for each call "
                "of the model, which is right but slower.",
                source,
                problem,
            )
    weights = sum(array.nbytes for _, array in tree_flatten(network.parameters()))  # type: ignore
    return Model(runner, tokenizer, vocabulary, context, weights, _footprint(caches))


def _read(source: str) -> tuple[Any, Any, dict[str, Any]]:
    folder = Path(source).expanduser()
    if folder.exists() and not (folder / "config.json").exists():
        raise SetupError(f"cannot load the model {source}: it is not a folder with a config.json")
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        return mlx_lm.load(  # type: ignore[no-any-return]
            str(folder) if folder.exists() else source, lazy=True, return_config=True
        )
    except HFValidationError:
        cause = "there is no such folder, and it is not a Hugging Face id"
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        answer = str(error).strip().splitlines()[0]
        cause = f"there is no such folder, and Hugging Face did not supply it ({answer})"
    except Exception as error:
        cause = " ".join(str(error).split())[:400] or type(error).__name__
    raise SetupError(f"cannot load the model {source}: {cause}")


def _footprint(caches: list[Any]) -> Footprint:
    per_token = fixed = 0
    for cache in _leaves(caches):
        keys = getattr(cache, "keys", None)
        if isinstance(keys, mx.array):
            per_token += cache.nbytes // keys.shape[2]
        else:
            fixed += cache.nbytes
    return Footprint(per_token, fixed)


def _leaves(caches: list[Any]) -> Iterator[Any]:
    for cache in caches:
        yield from _leaves(cache.caches) if isinstance(cache, CacheList) else [cache]
