"""The jobs that this worker has in flight. It renews their leases, and passes on their revokes."""

import contextlib
import logging
import threading
from typing import Any

from mlxq.celery_internals.node import count_as_active, count_as_done
from mlxq.store.attempts import Attempts
from mlxq.store.leases import Leases
from mlxq.store.retry import REDIS_ERRORS
from mlxq_worker.consumer.attempt import Attempt

log = logging.getLogger(__name__)


class InFlight:
    def __init__(self, name: str, leases: Leases, records: Attempts) -> None:
        self._name = name
        self._leases = leases
        self._records = records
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
            count_as_active(attempt)
            if not self._unstored_keys.isdisjoint(attempt.record.stop_keys):
                attempt.stop.set("revoked")

    def remove(self, attempt: Attempt) -> None:
        with self._lock:
            self._attempts.remove(attempt)
            count_as_done(attempt)

    def renew_leases(self) -> None:
        lost, restored = self._leases.renew()
        for attempt in self.attempts():
            if attempt.lease.id in lost:
                attempt.stop.set("shutdown")
        if restored:
            log.warning("%d job(s) of a silent worker went back to the queue", restored)

    def revoke(self, job_ids: list[str], stamps: dict[str, Any] | None) -> None:
        """Stop our own jobs at once, and then store the revoke for every other worker."""
        keys = set(self._records.states.stop_keys(job_ids, stamps))
        with self._lock:
            self._unstored_keys |= keys
            self._unstored_ids |= set(job_ids) - {attempt.id for attempt in self._attempts}
            for attempt in self._attempts:
                if not keys.isdisjoint(attempt.record.stop_keys):
                    attempt.stop.set("revoked")
        with contextlib.suppress(*REDIS_ERRORS):  # The next poll stores it.
            self._store_revokes()

    def poll_revokes(self) -> None:
        """Stop the jobs whose revokes are in Redis, since their broadcast may have been missed."""
        self._store_revokes()
        attempts = self.attempts()
        found = self._records.find_revoked([attempt.record for attempt in attempts])
        for attempt, is_revoked in zip(attempts, found, strict=True):
            if is_revoked:
                attempt.stop.set("revoked")

    def _store_revokes(self) -> None:
        with self._lock:
            keys, job_ids = set(self._unstored_keys), set(self._unstored_ids)
        self._records.states.revoke(keys, job_ids, self._name)
        with self._lock:
            self._unstored_keys -= keys
            self._unstored_ids -= job_ids
