"""What mlxq keeps beside the results: revokes, and the names of workers."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from celery.utils.functional import maybe_list
from redis import Redis

from mlxq.names import WORKERS_KEY, stamp_key, stop_key
from mlxq.settings import RESULT_SECONDS


class Records:
    """They live in the result backend, so that one script can test a revoke and write an ending."""

    def __init__(self, backend: Any) -> None:
        self.redis: Redis = backend.client
        self.prefix: str = backend.task_keyprefix.decode().removesuffix("celery-task-meta-")
        # However briefly results are kept, a revoke has to outlast its job's wait in the queue.
        self.seconds: int = max(RESULT_SECONDS, backend.expires or 0)

    def stop_keys(
        self, job_ids: Iterable[str] = (), stamps: Mapping[str, Any] | None = None
    ) -> list[str]:
        """A key for each id, and for each value of each stamp."""
        keys = [stop_key(job_id) for job_id in job_ids]
        for header, values in (stamps or {}).items():
            keys += [stamp_key(header, value) for value in maybe_list(values) or []]
        return [self.prefix + key for key in keys]

    def revoke(self, stop_keys: Iterable[str]) -> None:
        with self.redis.pipeline(transaction=False) as pipeline:
            for key in stop_keys:
                pipeline.set(key, "revoked", ex=self.seconds)
            pipeline.execute()

    def announce(self, name: str) -> None:
        """A name stays known long after its last worker, so that a restart fails no job."""
        now, key = time.time(), self.prefix + WORKERS_KEY
        with self.redis.pipeline() as pipeline:
            pipeline.zadd(key, {name: now})
            pipeline.zremrangebyscore(key, "-inf", now - RESULT_SECONDS)
            pipeline.expire(key, RESULT_SECONDS)
            pipeline.execute()

    def known_names(self) -> list[str]:
        names: Any = self.redis.zrange(self.prefix + WORKERS_KEY, 0, -1)
        return sorted(name.decode() for name in names)
