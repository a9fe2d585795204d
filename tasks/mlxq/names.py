"""The names that producers and workers agree on: the task, the queues and the workers' own."""

import os
from pathlib import Path

TASK = "mlxq.generate"
QUEUE = "mlxq"
BULK_PRIORITY = 9
"""Bulk runs have the lowest priority, so that live jobs go first."""


def worker_name(model: str) -> str:
    """Return a worker's default name, which is the last part of its model's id or folder."""
    return Path(os.path.abspath(model)).name  # noqa: PTH100 (a link keeps its own name)


def queue_of(name: str) -> str:
    return f"{QUEUE}.{name}"


def queues_of(name: str, named_only: bool) -> list[str]:
    """Return the queues that a worker reads."""
    return [queue_of(name)] if named_only else [QUEUE, queue_of(name)]
