"""What mlxq keeps in Redis beside Celery's own keys: revokes, and the names of workers."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from celery.utils.functional import maybe_list
from redis import Redis

from mlxq.names import WORKERS_KEY, stamp_key, stop_key
from mlxq.settings import RESULT_SECONDS


def stamp_keys(stamps: Mapping[str, Any] | None) -> set[str]:
    """A key for each value of each stamp. A stamp holds one value or a list of them."""
    return {
        stamp_key(header, value)
        for header, values in (stamps or {}).items()
        for value in maybe_list(values) or []
    }


class Records:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    def revoke(self, job_ids: Iterable[str] = (), stamps: Mapping[str, Any] | None = None) -> None:
        with self._redis.pipeline(transaction=False) as pipeline:
            for key in (*map(stop_key, job_ids), *stamp_keys(stamps)):
                pipeline.set(key, "revoked", ex=RESULT_SECONDS)
            pipeline.execute()

    def is_revoked(self, job_id: str, stamps: Mapping[str, Any] | None) -> bool:
        return bool(self._redis.exists(stop_key(job_id), *stamp_keys(stamps)))

    def announce(self, name: str) -> None:
        """A name stays known long after its last worker, so that a restart fails no job."""
        now = time.time()
        with self._redis.pipeline() as pipeline:
            pipeline.zadd(WORKERS_KEY, {name: now})
            pipeline.zremrangebyscore(WORKERS_KEY, "-inf", now - RESULT_SECONDS)
            pipeline.expire(WORKERS_KEY, RESULT_SECONDS)
            pipeline.execute()

    def known_names(self) -> list[str]:
        names: Any = self._redis.zrange(WORKERS_KEY, 0, -1)
        return sorted(name.decode() for name in names)
