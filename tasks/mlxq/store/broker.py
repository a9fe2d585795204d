"""The broker's queues, reached without kombu's client."""

import itertools
import re
from dataclasses import replace
from typing import Any, NamedTuple

from celery import Celery
from redis import Redis

from mlxq.celery_internals.calls import KombuLayout, bounded_pool
from mlxq.names import QUEUE
from mlxq.settings import RESULT_SECONDS
from mlxq.store.database import Database, decoded, for_lua, starting_with
from mlxq.store.pauses import Pause, Pauses


class Backlog(NamedTuple):
    """The messages that wait on one queue."""

    ready: int
    paused: int
    best: int | None
    """The index of the best priority among those that are ready."""
    oldest: list[tuple[float, str]]
    """For some that may be the oldest: when each was first seen, and its job's id or ""."""


class Broker:
    """Connects where kombu would, and gives a queue's lists the names that kombu gives them."""

    def __init__(self, app: Celery) -> None:
        self._layout = KombuLayout(app)
        self.priorities = self._layout.priorities
        self.db = Database(self._client(), self._layout.prefix)
        self.dead_key = f"{self.db.prefix}mlxq:dead"
        """People read this key, so its name has no version. Each of its entries has one."""
        unacked = (self.db.key("unacked", part) for part in ("messages", "leases", "schedule"))
        self.script_keys = [*unacked, self.db.key("waiting")]
        """The keys that every script after common.lua takes."""
        self._wake = self.db.script("common", "wake")
        self._backlog = self.db.script("common", "turns", "backlog")
        self.pauses = Pauses(self.db)

    def lists(self, queue: str) -> list[str]:
        """Return the keys of a queue's lists, with the best priority first."""
        return [self.db.prefix + self._layout.list_name(queue, step) for step in self.priorities]

    def described(self, queue: str) -> dict[str, Any]:
        """Return a queue as the scripts take it."""
        return {"lists": self.lists(queue), "pause": Pause.of_queue(queue).field}

    def topic(self, exchange: str, routing_key: str) -> str:
        """Return the channel on which kombu would broadcast a message."""
        return f"{self.db.prefix}{self._layout.topic_name(exchange, routing_key)}"

    def with_timeout(self, seconds: float) -> Database:
        """Return the database on connections of its own, which give up after so many seconds."""
        redis = self._client(socket_timeout=seconds, socket_connect_timeout=seconds)
        return replace(self.db, redis=redis)

    def depths(self, queues: list[str]) -> dict[str, int]:
        """Return how many messages wait in each queue, including those parked for a tenant."""
        with self.db.redis.pipeline(transaction=False) as pipeline:
            for name in (name for queue in queues for name in self.lists(queue)):
                pipeline.llen(name)
                pipeline.hget(self.db.key("waiting"), name)
            sizes = (int(size or 0) for size in pipeline.execute())
        return {queue: sum(itertools.islice(sizes, 2 * len(self.priorities))) for queue in queues}

    def backlogs(self, queues: list[str], with_oldest: bool = False) -> dict[str, Backlog]:
        request = {"queues": list(map(self.described, queues)), "with_oldest": with_oldest}
        found = self._backlog(self.script_keys, [for_lua(request | {"seconds": RESULT_SECONDS})])
        return {
            queue: Backlog(
                ready, paused, None if best < 0 else best, [(float(at), i) for at, i in oldest]
            )
            for queue, (ready, paused, best, oldest) in zip(queues, decoded(found), strict=True)
        }

    def filled_queues(self) -> set[str]:
        """Return the named queues that hold messages. This scans every key."""
        pattern = starting_with(f"{self.db.prefix}{QUEUE}.")
        keys = decoded(list(self.db.redis.scan_iter(pattern, 10_000)))
        keys += decoded(self.db.redis.hkeys(self.db.key("waiting")))
        ending = f"{re.escape(self._layout.separator)}({'|'.join(map(str, self.priorities))})$"
        return {re.sub(ending, "", key.removeprefix(self.db.prefix)) for key in keys}

    def wake(self, job_ids: list[str]) -> None:
        """Requeue now those of these jobs that wait for their eta."""
        self._wake(self.script_keys, [self.db.key("unacked", "eta", ""), for_lua(job_ids)])

    def close(self) -> None:
        self.db.redis.connection_pool.disconnect()

    def _client(self, **changes: float) -> Redis:
        pool = bounded_pool(self._layout.parameters | changes, self._layout.pool)
        return Redis(connection_pool=pool)
