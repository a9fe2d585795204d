"""The tasks that a worker runs. To add one, write a `Handler` and list it here."""

from collections.abc import Callable
from typing import Any

from mlxq.names import TASK
from mlxq.store.store import Store
from mlxq_worker.consumer.handler import Handler
from mlxq_worker.consumer.handlers.generate import Generate

HANDLERS: dict[str, Callable[[Any, Store], Handler]] = {TASK: Generate}
"""For each task's name, what makes its handler from the loaded engine and the store."""
