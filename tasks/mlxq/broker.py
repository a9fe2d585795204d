"""The broker's Redis, reached without kombu's client."""

import re

from celery import Celery
from redis import BlockingConnectionPool, Redis

from mlxq.names import QUEUE

CONNECTIONS = 16
"""To the broker, and again to the result backend. macOS allows a process 256 descriptors."""


class Broker:
    """Where kombu would connect, and what it would call a queue's lists."""

    def __init__(self, app: Celery) -> None:
        with app.connection_for_write() as connection:
            self._channel = connection.default_channel
            self._parameters = self._channel._connparams()
        self.prefix: str = self._channel.global_keyprefix
        self.priorities: list[int] = self._channel.priority_steps

    def lists(self, queue: str) -> list[str]:
        """Best priority first."""
        return [self.prefix + self._channel._q_for_pri(queue, step) for step in self.priorities]

    def client(self, reply_seconds: float | None = None) -> Redis:
        parameters = {**self._parameters, "max_connections": CONNECTIONS, "timeout": None}
        if reply_seconds:
            parameters.update(socket_timeout=reply_seconds, socket_connect_timeout=reply_seconds)
        return Redis(connection_pool=BlockingConnectionPool(**parameters))

    def depths(self, redis: Redis, queues: list[str]) -> dict[str, int]:
        with redis.pipeline(transaction=False) as pipeline:
            for name in (name for queue in queues for name in self.lists(queue)):
                pipeline.llen(name)
            sizes = iter(pipeline.execute())
        return {queue: sum(next(sizes) for _ in self.priorities) for queue in queues}

    def filled_queues(self, redis: Redis) -> list[str]:
        """Ours that hold jobs. It goes through all the keys."""
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", self.prefix) + QUEUE + ".*"
        names = (key.decode().removeprefix(self.prefix) for key in redis.scan_iter(pattern, 10_000))
        steps = "|".join(map(str, self.priorities))
        return sorted(
            {re.sub(f"{re.escape(self._channel.sep)}({steps})$", "", name) for name in names}
        )
