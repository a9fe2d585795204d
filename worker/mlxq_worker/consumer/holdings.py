"""The jobs that this worker holds: their leases are renewed, and their revokes reach them."""

import logging
import threading
from typing import Any

from celery import states
from celery.app.task import Context
from celery.worker import state as worker_state

from mlxq.result import Result
from mlxq_worker.consumer.attempt import Attempt
from mlxq_worker.consumer.endings import Ending
from mlxq_worker.consumer.leases import Leases
from mlxq_worker.consumer.states import States

log = logging.getLogger(__name__)


class Holdings:
    def __init__(self, name: str, leases: Leases, store: States) -> None:
        self._name = name
        self._leases = leases
        self._store = store
        self._lock = threading.Lock()
        self._attempts: set[Attempt] = set()
        self._unstored_keys: set[str] = set()
        self._unstored_ids: set[str] = set()

    def __len__(self) -> int:
        return len(self._attempts)

    def attempts(self) -> list[Attempt]:
        with self._lock:
            return list(self._attempts)

    def add(self, attempt: Attempt) -> None:
        with self._lock:
            self._attempts.add(attempt)
            worker_state.task_accepted(attempt)
            if not self._unstored_keys.isdisjoint(attempt.state.stop_keys):
                attempt.stop("revoked")

    def remove(self, attempt: Attempt) -> None:
        with self._lock:
            self._attempts.remove(attempt)
            worker_state.task_ready(attempt)

    def renew(self) -> None:
        lost, restored = self._leases.renew()
        for attempt in self.attempts():
            if attempt.lease.id in lost:
                attempt.stop("shutdown")
        if restored:
            log.warning("%d job(s) of a silent worker went back to the queue", restored)

    def revoke(self, job_ids: list[str], stamps: dict[str, Any] | None = None) -> None:
        """Stop our own jobs now, and remember the revoke until `store_revokes` has stored it."""
        keys = set(self._store.records.stop_keys(job_ids, stamps))
        with self._lock:
            self._unstored_keys |= keys
            self._unstored_ids |= set(job_ids) - {attempt.id for attempt in self._attempts}
            for attempt in self._attempts:
                if not keys.isdisjoint(attempt.state.stop_keys):
                    attempt.stop("revoked")

    def store_revokes(self) -> None:
        with self._lock:
            keys, job_ids = set(self._unstored_keys), set(self._unstored_ids)
        self._store.records.revoke(keys)
        # As any Celery worker does. A job's chain ends later, when a worker takes its message.
        for job_id in job_ids:
            nothing = Result(id=job_id, model=self._name, finish_reason="revoked")
            self._store.end_if_pending(Context(id=job_id), Ending.revoked(nothing, None))
        with self._lock:
            self._unstored_keys -= keys
            self._unstored_ids -= job_ids

    def look_for_revokes(self) -> None:
        """A broadcast can be missed, and another worker or mlxq's own client may have stored it."""
        self.store_revokes()
        attempts = self.attempts()
        keys = [key for a in attempts for key in (a.state.key, *a.state.stop_keys)]
        values: Any = self._store.records.redis.mget(keys) if keys else []
        stored = dict(zip(keys, values, strict=True))
        for attempt in attempts:
            state = stored[attempt.state.key]
            if any(stored[key] for key in attempt.state.stop_keys) or (
                state != attempt.state.seen and self._store.decode(state).state == states.REVOKED
            ):
                attempt.stop("revoked")
