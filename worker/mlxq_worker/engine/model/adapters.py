"""Decides which adapters a model can take, and holds them."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path

from mlxq.adapters import CONFIG, Description, read_adapter, trained_on
from mlxq.errors import JobError, SetupError
from mlxq.names import worker_name
from mlxq_worker.engine.adapters.pool import AdapterPool
from mlxq_worker.engine.adapters.weights import AdapterSource, Shapes, Weights, weights_of
from mlxq_worker.engine.model.adapted import AdaptedLayers
from mlxq_worker.engine.model.fingerprint import digest_of_weights

ADAPTER_SHARE = 0.1
"""Jobs' adapters may take this share of what the weights leave. The prefixes give way to them."""


@dataclass(frozen=True)
class ModelAdapters:
    layers: AdaptedLayers
    pool: AdapterPool
    own: Weights | None = None
    """That of `--adapter`, which every job has."""

    def erase(self, tenant: str | None) -> None:
        self.pool.erase(tenant)
        self.layers.forget()


def pool_for(source: str, shapes: Shapes, spare_bytes: int, has_own: bool) -> AdapterPool:
    weights = functools.cache(lambda: digest_of_weights(source))

    def load(adapter: AdapterSource) -> Weights:
        described = adapter.description
        if has_own:
            cause = "this worker has an --adapter of its own, and a job cannot add another to it"
        elif described.trained_on:
            cause = "" if described.trained_on == weights() else _other(described, source)
        else:  # mlx-lm records only where the model was.
            cause = (
                "" if described.model in (None, worker_name(source)) else _other(described, source)
            )
        if cause:
            raise JobError("wrong_model", f"adapter: {cause}", "adapter")
        return weights_of(adapter, shapes)

    return AdapterPool(int(ADAPTER_SHARE * spare_bytes), load)


def own_adapter(source: str, given: str, shapes: Shapes) -> Weights | None:
    """Return the weights of `--adapter`, or None if only mlx-lm's own layers can apply it."""
    folder = Path(given).expanduser()
    wanted = trained_on(folder) if (folder / CONFIG).is_file() else None
    if wanted is not None and wanted != digest_of_weights(source):
        raise SetupError(f"the adapter {given} was trained on other weights than those of {source}")
    with contextlib.suppress(SetupError, JobError):
        adapter = read_adapter(folder)
        return weights_of(
            AdapterSource(adapter.digest, adapter.description, lambda: adapter.data), shapes
        )
    return None


def _other(described: Description, source: str) -> str:
    return (
        f"it is for other weights: it was trained on those of {described.model}, and this worker "
        f"has those of {worker_name(source)}"
    )
