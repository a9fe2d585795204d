"""The state of the whole system, for `mlxq status`, Flower and Prometheus."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, model_serializer

from mlxq.names import QUEUE, for_documents, queue_of, queue_of_kind
from mlxq.store.broker import Backlog
from mlxq.store.diagnosis import FULL, has_no_room
from mlxq.store.operating.runs import RunReport, Runs
from mlxq.store.pauses import Kind, Pause
from mlxq.store.store import Store
from mlxq.store.workers import Report, waiting_notice
from mlxq.tasks import KINDS

ENDED_RUN_SECONDS = 3600
"""A run that has ended stays in the overview for this long."""


class QueueState(BaseModel):
    """Its JSON has the keys about pauses only while a pause holds it or some of its jobs."""

    name: str
    jobs: int
    workers: int
    paused: bool = False
    paused_jobs: int = 0
    """How many of its jobs wait for a paused queue, tenant or run."""

    @model_serializer(mode="wrap")
    def _without_defaults(self, serialize: Any) -> dict[str, Any]:
        return {k: v for k, v in serialize(self).items() if v or not k.startswith("paused")}


class PauseState(BaseModel):
    kind: Kind
    name: str
    seconds: float
    """How long it has lasted."""


class Overview(BaseModel):
    """What `mlxq status --json` prints."""

    version: int = 1
    workers: list[Report]
    queues: list[QueueState]
    oldest_seconds: dict[str, float] = {}
    """How long the oldest job of each queue has waited. A paused tenant's or run's is left out."""
    pauses: list[PauseState] = []
    runs: list[RunReport] = []
    held: int
    """How many jobs the workers have in flight."""
    scheduled: int
    dead: int
    latest_dead: list[dict[str, Any]]
    """The newest dead letters, without the messages themselves."""
    warnings: list[str] = []


def read_overview(store: Store, scans_for_queues: bool) -> Overview:
    """Only a scan of every key finds the queue of a name that no worker has ever had."""
    broker, workers, pauses = store.broker, store.workers.live(), store.broker.pauses.read()
    names = {QUEUE, *map(queue_of, store.workers.known_names())}
    names.update(broker.filled_queues() if scans_for_queues else ())
    names.update(pause.name for pause in pauses if pause.kind == "queue")
    readers = Counter(name for each in workers if not each.problem for name in each.queues)
    # These are shown only while they have jobs.
    forwarded = {*map(queue_of_kind, KINDS), *map(for_documents, names)}
    backlogs = broker.backlogs(sorted(names | forwarded), with_oldest=True)
    queues = [
        QueueState(
            name=name,
            jobs=each.ready + each.paused,
            workers=readers[name],
            paused=Pause.of_queue(name) in pauses,
            paused_jobs=each.paused,
        )
        for name, each in backlogs.items()
        if each.ready or each.paused or name not in forwarded
    ]
    with broker.db.redis.pipeline(transaction=False) as pipeline:
        pipeline.zcard(broker.db.key("unacked", "leases"))
        pipeline.zcard(broker.db.key("unacked", "schedule"))
        pipeline.llen(broker.dead_key)
        pipeline.lrange(broker.dead_key, 0, 2)
        held, scheduled, dead, latest = pipeline.execute()
    shown = [{k: v for k, v in json.loads(entry).items() if k != "message"} for entry in latest]
    now, runs = broker.db.now(), Runs(store).latest()
    return Overview(
        workers=workers,
        queues=queues,
        oldest_seconds={each.name: _oldest(store, backlogs[each.name], now) for each in queues},
        pauses=[
            PauseState(kind=pause.kind, name=pause.name, seconds=round(now - since, 1))
            for pause, since in pauses.items()
        ],
        runs=[run for run in runs if not run.has_ended or run.silent_seconds < ENDED_RUN_SECONDS],
        held=held,
        scheduled=scheduled,
        dead=dead,
        latest_dead=shown,
        warnings=[*(each for worker in workers for each in notices_of(worker))]
        + [FULL] * has_no_room(broker.db),
    )


def notices_of(worker: Report) -> Iterator[str]:
    """Yield a sentence for each thing that keeps a worker from a job."""
    yield from filter(None, [waiting_notice(worker)])
    if worker.problem:
        yield f"{worker.hostname} fails the jobs for {worker.name}: {worker.problem}"
    for queue in worker.controls.cancelled:
        yield (
            f"{worker.hostname} does not read {queue}, since it was sent cancel_consumer. "
            f"`mlxq resume {queue}` undoes that"
        )
    for task, limits in worker.controls.limits.items():
        yield f"{worker.hostname} gives {task} {limits}"


def _oldest(store: Store, backlog: Backlog, now: float) -> float:
    sent = store.states.sent_at([job_id for _, job_id in backlog.oldest if job_id])
    times = [*(since for since, _ in backlog.oldest), *filter(None, sent)]
    return round(max(0, now - min(times, default=now)), 1)
