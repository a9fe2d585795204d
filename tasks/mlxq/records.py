"""What mlxq keeps beside the results: revokes, and who the workers are."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from celery.utils.functional import maybe_list
from pydantic import BaseModel
from redis import Redis

from mlxq.names import LIVE_KEY, WORKERS_KEY, stamp_key, stop_key
from mlxq.settings import RESULT_SECONDS

LIVE_SECONDS = 10
"""A worker that has not reported for this long counts as gone."""


class Report(BaseModel):
    """What a worker says of itself every few seconds. Its counts run from its start."""

    hostname: str
    name: str
    state: str
    """`loading` or `ready`."""
    wiring: dict[str, str] = {}
    statistics: dict[str, Any] = {}
    endings: dict[str, int] = {}
    latencies: dict[str, dict[str, float]] = {}
    """Histograms: the jobs at or below each bound in seconds, and the `sum`."""
    time: float = 0
    """By Redis's clock."""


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

    def report(self, report: Report) -> None:
        key, now = self.prefix + LIVE_KEY, self._now()
        with self.redis.pipeline() as pipeline:
            pipeline.hset(
                key, report.hostname, report.model_copy(update={"time": now}).model_dump_json()
            )
            pipeline.expire(key, 6 * LIVE_SECONDS)
            pipeline.execute()

    def withdraw(self, hostname: str) -> None:
        self.redis.hdel(self.prefix + LIVE_KEY, hostname)

    def live_workers(self) -> list[Report]:
        """It also drops the reports of those that are gone."""
        stored: Any = self.redis.hvals(self.prefix + LIVE_KEY)
        reports, now = [Report.model_validate_json(text) for text in stored], self._now()
        for report in reports:
            if now - report.time > LIVE_SECONDS:
                self.withdraw(report.hostname)
        return sorted(
            (r for r in reports if now - r.time <= LIVE_SECONDS), key=lambda r: r.hostname
        )

    def live_names(self) -> list[str]:
        return sorted({report.name for report in self.live_workers()})

    def _now(self) -> float:
        clock: Any = self.redis.time()
        return float(clock[0] + clock[1] / 1e6)
