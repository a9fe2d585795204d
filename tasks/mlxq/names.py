"""The names that producers and workers agree on: the task, the queues and the workers' own."""

import os
from pathlib import Path

TASK = "mlxq.generate"
EMBED_TASK = "mlxq.embed"
TASKS = (TASK, EMBED_TASK)
QUEUE = "mlxq"
RELAY_TASK = "mlxq.finish"
DIRECT_HEADER = "mlxq_direct"
"""Marks a job whose sender reads its result from Redis, so that it need not be relayed."""
HIDDEN = "{...}"
"""What Flower and logs show in place of a job's fields."""
BULK_PRIORITY = 9
"""Bulk runs have the lowest priority, so that live jobs go first."""


def worker_name(model: str) -> str:
    """Return a worker's default name, which is the last part of its model's id or folder."""
    return Path(os.path.abspath(model)).name  # noqa: PTH100 (a link keeps its own name)


def queue_of(name: str) -> str:
    return f"{QUEUE}.{name}"


def queue_of_task(task: str) -> str:
    """Return where a job that names no model goes once a worker of the other kind has taken it."""
    return f"{QUEUE}.any:{task.rpartition('.')[2]}"


def queues_of(names: list[str], named_only: bool) -> list[str]:
    """Return the queues that a worker reads, given its name and its aliases."""
    return [*([] if named_only else [QUEUE]), *map(queue_of, names)]
