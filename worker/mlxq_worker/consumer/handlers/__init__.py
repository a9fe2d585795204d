"""The tasks that a worker runs. To add one, write a `Handler` and list it here."""

from collections.abc import Callable
from typing import Any

from mlxq.names import EMBED_TASK, TASK
from mlxq.store.store import Store
from mlxq_worker.consumer.handler import Handler
from mlxq_worker.consumer.handlers.embed import Embed
from mlxq_worker.consumer.handlers.generate import Generate

HANDLERS: dict[str, Callable[[Any, Store, list[str]], Handler]] = {
    TASK: Generate,
    EMBED_TASK: Embed,
}
"""For each task, what makes its handler from the engine, the store and the worker's names."""
