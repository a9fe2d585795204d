"""Opens the engine that suits a model."""

from collections.abc import Callable

from mlxq_worker.engine.base import BaseEngine
from mlxq_worker.engine.embedding.engine import EmbeddingEngine
from mlxq_worker.engine.embedding.model import EmbeddingModel
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.model.device import this_device
from mlxq_worker.engine.model.folders import makes_embeddings
from mlxq_worker.engine.model.loading import device_for, weigh
from mlxq_worker.engine.options import Options


def open_engine(options: Options, on_death: Callable[[], None] = lambda: None) -> BaseEngine:
    is_embedding = makes_embeddings(options.model or this_device().model)
    return (EmbeddingEngine if is_embedding else Engine)(options, on_death)


def weigh_model(options: Options) -> tuple[str, int]:
    """Return a model's kind and the least memory that its weights take, without reading them."""
    device = device_for(options)
    if makes_embeddings(source := options.model or device.model):
        return EmbeddingEngine.kind, EmbeddingModel(source, device).nbytes
    return Engine.kind, weigh(source, device)
