"""The names that producers and workers agree on: the task, the queues and our Redis keys."""

import hashlib
import json
import os
from pathlib import Path

TASK = "mlxq.generate"
QUEUE = "mlxq"
BULK_PRIORITY = 9
"""The lowest, so that live jobs go first."""

# The version covers the layout and the values of every key below.
_KEYS = "mlxq:v1"
WORKERS_KEY = f"{_KEYS}:workers"
LIVE_KEY = f"{_KEYS}:live"
UNACKED_KEY = f"{_KEYS}:unacked:messages"
LEASES_KEY = f"{_KEYS}:unacked:leases"
SCHEDULE_KEY = f"{_KEYS}:unacked:schedule"
DEAD_KEY = "mlxq:dead"
"""People read this one, so each entry has the version instead."""


def worker_name(model: str) -> str:
    """A worker's default name: the last part of its model's id or folder."""
    return Path(os.path.abspath(model)).name  # noqa: PTH100 (a link keeps its own name)


def queue_of(name: str) -> str:
    return f"{QUEUE}.{name}"


def stop_key(job_id: str) -> str:
    return f"{_KEYS}:stop:{job_id}"


def sent_key(job_id: str) -> str:
    return f"{_KEYS}:sent:{job_id}"


def partial_key(job_id: str) -> str:
    return f"{_KEYS}:partial:{job_id}"


def stream_key(job_id: str) -> str:
    return f"{_KEYS}:stream:{job_id}"


def attempts_key(job_id: str) -> str:
    return f"{_KEYS}:attempts:{job_id}"


def ignored_key(job_id: str) -> str:
    return f"{_KEYS}:ignored:{job_id}"


def takers_key(queue: str) -> str:
    return f"{_KEYS}:takers:{queue}"


def stamp_key(header: str, value: object) -> str:
    stamp = json.dumps([header, value], sort_keys=True, default=str)
    return f"{_KEYS}:stamp:{hashlib.sha256(stamp.encode()).hexdigest()}"
