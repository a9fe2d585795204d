"""The register of workers: which names are known, and what each live worker reports."""

import time
from typing import Any

from pydantic import BaseModel

from mlxq.settings import RESULT_SECONDS
from mlxq.store.database import Database, decoded

LIVE_SECONDS = 10
"""A worker that has not reported for this long counts as gone."""


class Report(BaseModel):
    """What a worker says about itself every few seconds. Its counts begin when it starts."""

    hostname: str
    name: str
    state: str
    """The worker is `loading` its model, or `ready`."""
    wiring: dict[str, str] = {}
    statistics: dict[str, Any] = {}
    endings: dict[str, int] = {}
    latencies: dict[str, dict[str, float]] = {}
    """Each histogram gives the jobs at or below each bound in seconds, and then their `sum`."""
    time: float = 0
    """When the report was stored, by Redis's clock."""


class WorkerRegister:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._names, self._live = db.key("workers"), db.key("live")

    def announce(self, name: str) -> None:
        """Record a name. It stays known long after its last worker, so a restart fails no job."""
        now = time.time()
        with self._db.redis.pipeline() as pipeline:
            pipeline.zadd(self._names, {name: now})
            pipeline.zremrangebyscore(self._names, "-inf", now - RESULT_SECONDS)
            pipeline.expire(self._names, RESULT_SECONDS)
            pipeline.execute()

    def known_names(self) -> list[str]:
        return sorted(decoded(self._db.redis.zrange(self._names, 0, -1)))

    def report(self, report: Report) -> None:
        """Store a worker's report, and drop those of the workers that are gone."""
        now = self._db.now()
        gone = [each.hostname for each in self._reports() if now - each.time > LIVE_SECONDS]
        with self._db.redis.pipeline() as pipeline:
            for hostname in gone:
                pipeline.hdel(self._live, hostname)
            stamped = report.model_copy(update={"time": now})
            pipeline.hset(self._live, report.hostname, stamped.model_dump_json())
            pipeline.expire(self._live, 6 * LIVE_SECONDS)
            pipeline.execute()

    def leave(self, hostname: str) -> None:
        self._db.redis.hdel(self._live, hostname)

    def live(self) -> list[Report]:
        reports, now = self._reports(), self._db.now()
        return [report for report in reports if now - report.time <= LIVE_SECONDS]

    def live_names(self) -> list[str]:
        return sorted({report.name for report in self.live()})

    def _reports(self) -> list[Report]:
        reports = map(Report.model_validate_json, decoded(self._db.redis.hvals(self._live)))
        return sorted(reports, key=lambda report: report.hostname)
