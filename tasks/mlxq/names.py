"""The names that producers and workers agree on: the queues, the headers and the workers' own."""

import os
import re
from pathlib import Path

QUEUE = "mlxq"
DOCUMENTS = ":documents"
RELAY_TASK = "mlxq.finish"
ERASE_TASK = "mlxq.erase"
DIRECT_HEADER = "mlxq_direct"
"""Marks a job whose sender reads its result from Redis, so that it need not be relayed."""
SINCE_HEADER = "mlxq_since"
"""When a worker took the first job of this one's chain. A later revoke of its tenant stops it."""
SHOW_HEADER = "mlxq_show"
"""Marks a job whose prompt and answer may appear in events, and so in Flower."""
RUN_HEADER = "mlxq_run"
"""The id of the run or the batch that has sent a job."""
HIDDEN = "{...}"
"""What Flower and logs show in place of a job's fields."""
HIDDEN_ARGUMENTS = "(...)"
MAX_TENANT_LENGTH = 256
RECIPE_NAME = re.compile(r"\w[\w.-]{0,127}(?<!\.yaml)(?<!\.yml)")
BULK_PRIORITY = 9
"""Bulk runs have the lowest priority, so that live jobs go first."""


def worker_name(model: str) -> str:
    """Return a worker's default name, which is the last part of its model's id or folder."""
    return Path(os.path.abspath(model)).name  # noqa: PTH100 (a link keeps its own name)


def valid_name(name: object) -> str | None:
    """Return a tenant's or a user's name as it is, or None if no job could have it."""
    is_short = isinstance(name, str) and 0 < len(name) <= MAX_TENANT_LENGTH
    return str(name) if is_short and not re.search("[\ud800-\udfff]", str(name)) else None


def queue_of(name: str) -> str:
    return f"{QUEUE}.{name}"


def queue_of_kind(kind: str) -> str:
    """Return where a job that names no model goes once a worker of the other kind has taken it."""
    return f"{QUEUE}.any:{kind.rpartition('.')[2]}"


def for_documents(queue: str) -> str:
    """Return where a worker that cannot convert documents sends such jobs of a name's queue."""
    return queue + DOCUMENTS


def main_queue(queue: str) -> str:
    """Return the queue for which this one holds forwarded jobs, or else the queue itself.

    To pause a queue, or to stop reading it, holds those jobs too.
    """
    return QUEUE if queue.startswith(f"{QUEUE}.any:") else queue.removesuffix(DOCUMENTS)


def is_ours(queue: str) -> bool:
    return queue == QUEUE or queue.startswith(f"{QUEUE}.")


def queues_of(names: list[str], named_only: bool) -> list[str]:
    """Return the queues that a worker reads, given its name and its aliases."""
    return [*([] if named_only else [QUEUE]), *map(queue_of, names)]
