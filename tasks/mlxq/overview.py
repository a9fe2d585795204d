"""The state of the whole system, for `mlxq status` and for Prometheus."""

import json
from typing import Any

from celery import Celery
from pydantic import BaseModel

from mlxq.broker import Broker
from mlxq.names import DEAD_KEY, LEASES_KEY, QUEUE, SCHEDULE_KEY, queue_of
from mlxq.records import Records, Report


class QueueState(BaseModel):
    name: str
    jobs: int
    workers: int


class Overview(BaseModel):
    version: int = 1
    workers: list[Report]
    queues: list[QueueState]
    held: int
    """Jobs that workers have taken."""
    scheduled: int
    dead: int
    latest_dead: list[dict[str, Any]]
    """Less the messages themselves."""


class Observer:
    def __init__(self, app: Celery) -> None:
        self._records = Records(app.backend)
        self._broker = Broker(app)
        self._redis = self._broker.client()

    def look(self, finds_strays: bool) -> Overview:
        """A stray is the queue of a name that no worker has had. Finding them takes a scan."""
        broker, redis, workers = self._broker, self._redis, self._records.live_workers()
        names = {QUEUE, *map(queue_of, self._records.known_names())}
        names.update(broker.filled_queues(redis) if finds_strays else ())
        queues = [
            QueueState(
                name=name,
                jobs=jobs,
                workers=sum(name in (QUEUE, queue_of(w.name)) for w in workers),
            )
            for name, jobs in broker.depths(redis, sorted(names)).items()
        ]
        with redis.pipeline(transaction=False) as pipeline:
            pipeline.zcard(broker.prefix + LEASES_KEY)
            pipeline.zcard(broker.prefix + SCHEDULE_KEY)
            pipeline.llen(broker.prefix + DEAD_KEY)
            pipeline.lrange(broker.prefix + DEAD_KEY, 0, 2)
            held, scheduled, dead, latest = pipeline.execute()
        entries = [
            {k: v for k, v in json.loads(entry).items() if k != "message"} for entry in latest
        ]
        return Overview(
            workers=workers,
            queues=queues,
            held=held,
            scheduled=scheduled,
            dead=dead,
            latest_dead=entries,
        )
