"""The broker's queues, reached without kombu's client."""

import re
from dataclasses import replace

from celery import Celery
from redis import BlockingConnectionPool, Redis

from mlxq.celery_internals.calls import CONNECTIONS, KombuLayout
from mlxq.names import QUEUE
from mlxq.store.database import Database, decoded


class Broker:
    """Connects where kombu would, and gives a queue's lists the names that kombu gives them."""

    def __init__(self, app: Celery) -> None:
        self._layout = KombuLayout(app)
        self.priorities = self._layout.priorities
        self.db = Database(self._client(), self._layout.prefix)
        self.dead_key = f"{self.db.prefix}mlxq:dead"
        """People read this key, so its name has no version. Each of its entries has one."""

    def lists(self, queue: str) -> list[str]:
        """Return the keys of a queue's lists, with the best priority first."""
        return [self.db.prefix + self._layout.list_name(queue, step) for step in self.priorities]

    def with_timeout(self, seconds: float) -> Database:
        """Return the database on connections of its own, which give up after so many seconds."""
        redis = self._client(socket_timeout=seconds, socket_connect_timeout=seconds)
        return replace(self.db, redis=redis)

    def depths(self, queues: list[str]) -> dict[str, int]:
        """Return how many messages wait in each queue."""
        with self.db.redis.pipeline(transaction=False) as pipeline:
            for name in (name for queue in queues for name in self.lists(queue)):
                pipeline.llen(name)
            sizes = iter(pipeline.execute())
        return {queue: sum(next(sizes) for _ in self.priorities) for queue in queues}

    def filled_queues(self) -> set[str]:
        """Return the queues `mlxq.<name>` that hold messages. This scans every key."""
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", self.db.prefix) + QUEUE + ".*"
        keys = decoded(list(self.db.redis.scan_iter(pattern, 10_000)))
        ending = f"{re.escape(self._layout.separator)}({'|'.join(map(str, self.priorities))})$"
        return {re.sub(ending, "", key.removeprefix(self.db.prefix)) for key in keys}

    def close(self) -> None:
        self.db.redis.connection_pool.disconnect()

    def _client(self, **changes: float) -> Redis:
        parameters = {**self._layout.parameters, "max_connections": CONNECTIONS, "timeout": None}
        return Redis(connection_pool=BlockingConnectionPool(**parameters | changes))
