"""The jobs that this worker has in flight. It renews their leases, and passes on their revokes."""

import logging
import threading
from typing import Any

from mlxq.celery_internals.node import count_as_active, count_as_done
from mlxq.store.attempts import Attempts
from mlxq.store.leases import Leases
from mlxq_worker.consumer.attempt import Attempt
from mlxq_worker.consumer.revokes import HeardRevokes

log = logging.getLogger(__name__)


class InFlight:
    def __init__(self, leases: Leases, records: Attempts, heard: HeardRevokes) -> None:
        self._heard = heard
        self._leases = leases
        self._records = records
        self._lock = threading.Lock()
        self._attempts: set[Attempt] = set()
        self.nbytes = 0

    def __len__(self) -> int:
        return len(self._attempts)

    def attempts(self) -> list[Attempt]:
        with self._lock:
            return list(self._attempts)

    def add(self, attempt: Attempt) -> None:
        with self._lock:
            self._attempts.add(attempt)
            count_as_active(attempt)
            self.nbytes += attempt.nbytes
            if self._heard.covers(attempt.id, attempt.record.stop_keys):
                attempt.stop.set("revoked")

    def remove(self, attempt: Attempt) -> None:
        with self._lock:
            self._attempts.remove(attempt)
            count_as_done(attempt)
            self.nbytes -= attempt.nbytes

    def renew_leases(self) -> None:
        lost, restored = self._leases.renew()
        for attempt in self.attempts():
            if attempt.lease.id in lost:
                attempt.stop.set("shutdown")
        if restored:
            log.warning("%d job(s) of a silent worker went back to the queue", restored)

    def revoke(self, job_ids: list[str], stamps: dict[str, Any] | None) -> None:
        """Stop our own jobs at once, and have the revoke stored for every other worker."""
        revoked = set(job_ids)
        stamp_keys = set(self._records.states.stop_keys([], stamps))
        with self._lock:
            for attempt in self._attempts:
                if attempt.id in revoked or not stamp_keys.isdisjoint(attempt.record.stop_keys):
                    attempt.stop.set("revoked")
            ours = revoked & {attempt.id for attempt in self._attempts}  # They store their endings.
            self._heard.add(
                revoked - ours, [*stamp_keys, *self._records.states.stop_keys(ours, None)]
            )

    def poll_revokes(self) -> None:
        """Stop the jobs whose revokes are in Redis, since their broadcast may have been missed."""
        self.check_revokes(self.attempts())

    def check_revokes(self, attempts: list[Attempt]) -> None:
        found = self._records.find_revoked([attempt.record for attempt in attempts])
        for attempt, is_revoked in zip(attempts, found, strict=True):
            if is_revoked:
                attempt.stop.set("revoked")
