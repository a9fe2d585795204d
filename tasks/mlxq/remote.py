"""Running jobs on the workers, for the commands. It waits out a Redis or a worker that is away."""

import contextlib
import logging
import time
from collections.abc import Callable

from celery import states
from kombu.exceptions import OperationalError
from redis import RedisError

from mlxq.broker import Broker
from mlxq.connection import celery_app, check_connection
from mlxq.errors import SetupError
from mlxq.job import Job
from mlxq.link import Link
from mlxq.names import queue_of, worker_name
from mlxq.outage import Outages
from mlxq.result import Result
from mlxq.settings import Settings

log = logging.getLogger(__name__)

POLL_SECONDS = 0.02
LOOK_AROUND_SECONDS = 2


class QueueRunner:
    """Sends every job to workers of one name."""

    def __init__(self, settings: Settings, name: str | None, priority: int = 0) -> None:
        app = celery_app(settings)
        check_connection(app)
        self._link = Link(app)
        self._broker = Broker(app)
        self._queues = self._broker.client()
        self._out: dict[str, Job] = {}
        self._missed: set[str] = set()
        self._outlast = Outages().outlast
        self._priority = priority
        self._name = name or ""
        self._is_heard = True
        self._looked_at = 0.0

    def identify(self, earlier_name: str | None) -> dict[str, str]:
        live = self._outlast(self._link.records.live_names)
        if not self._name:
            goes_on = earlier_name and (earlier_name in live or not live)
            self._name = str(earlier_name) if goes_on else self._only_name()
        else:
            known = self._outlast(self._link.records.known_names)
            # A model's id names its workers too.
            self._name = self._name if self._name in known else worker_name(self._name)
            if known and self._name not in known:
                names = ", ".join(known)
                raise SetupError(f"no worker is named {self._name!r}; the names are {names}")
        return {"model": self._name}

    def start(self) -> None:
        self._look_for_workers()

    def submit(self, job_id: str, job: Job) -> Callable[[], Result]:
        self._out[job_id] = job.model_copy(update={"on_error": "return", "model": self._name})

        def look() -> Result | None:
            """An id that Redis does not know was never sent, or Redis has lost it."""
            (status,) = self._link.look([job_id])
            if not status.is_known:
                self._send(job_id)
            return status.result

        def wait() -> Result:
            while (result := self._outlast(look)) is None:
                if time.monotonic() - self._looked_at > LOOK_AROUND_SECONDS:
                    self._look_for_workers()
                    self._outlast(self._send_lost_jobs)
                time.sleep(POLL_SECONDS)
            return result

        self._outlast(look)
        return wait

    def release(self, job_id: str) -> None:
        self._outlast(lambda: self._link.forget(job_id))
        self._out.pop(job_id, None)

    def revoke(self, job_ids: list[str]) -> None:
        with contextlib.suppress(RedisError, OperationalError):
            self._link.revoke(job_ids)

    def close(self) -> None:
        self._queues.connection_pool.disconnect()
        self._link.app.close()

    def _send(self, job_id: str) -> None:
        self._link.send(job_id, self._out[job_id], self._priority, queue=queue_of(self._name))

    def _send_lost_jobs(self) -> None:
        """Those that two looks in a row find neither queued nor started, as after a purge.

        If one was only slow to start, its second message finds its ending and runs nothing.
        """
        missed, queue = set(), queue_of(self._name)
        if not self._broker.depths(self._queues, [queue])[queue]:
            statuses = zip(self._out, self._link.look(list(self._out)), strict=True)
            missed = {job_id for job_id, status in statuses if status.state == states.PENDING}
        for job_id in self._out:
            if job_id in missed and job_id in self._missed:
                self._send(job_id)
        self._missed = missed - self._missed

    def _only_name(self) -> str:
        if not (live := self._outlast(self._link.records.live_names)):
            log.warning("No worker is listening. Waiting for one: start it with `mlxq worker`.")
        while not live:
            time.sleep(0.2)
            live = self._outlast(self._link.records.live_names)
        if len(live) > 1:
            raise SetupError(
                f"the workers run several models ({', '.join(live)}): choose with --model"
            )
        return live[0]

    def _look_for_workers(self) -> None:
        self._looked_at, was_heard = time.monotonic(), self._is_heard
        self._is_heard = self._name in self._outlast(self._link.records.live_names)
        if was_heard and not self._is_heard:
            log.warning("No worker named %s is listening. Its jobs wait in the queue.", self._name)
        elif self._is_heard and not was_heard:
            log.warning("A worker named %s is listening now.", self._name)
