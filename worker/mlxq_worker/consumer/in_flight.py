"""The jobs that this worker has in flight. It renews their leases, and passes on their revokes."""

import logging
import threading
from collections.abc import Collection
from typing import Any, NamedTuple

from mlxq.celery_internals.node import count_as_active, count_as_done
from mlxq.store.attempts import Attempts
from mlxq.store.leases import Leases
from mlxq.store.pauses import Pause, pause_of_message
from mlxq_worker.consumer.attempt import Attempt
from mlxq_worker.consumer.revokes import HeardRevokes

log = logging.getLogger(__name__)


class Load(NamedTuple):
    best: int | None = None
    """The index of the best priority among a worker's jobs, if it has any."""
    longest_seconds: float = 0
    """How long it has had its oldest job."""


class InFlight:
    def __init__(self, leases: Leases, records: Attempts, heard: HeardRevokes) -> None:
        self._heard = heard
        self._leases = leases
        self._records = records
        self._lock = threading.Lock()
        self._attempts: set[Attempt] = set()
        self._best_added: int | None = None

    def __len__(self) -> int:
        return len(self._attempts)

    def attempts(self) -> list[Attempt]:
        with self._lock:
            return list(self._attempts)

    def add(self, attempt: Attempt) -> None:
        with self._lock:
            self._attempts.add(attempt)
            count_as_active(attempt)
            best = self._best_added
            self._best_added = (
                attempt.lease.priority if best is None else min(best, attempt.lease.priority)
            )
            if self._heard.covers(attempt.id, attempt.record.stop_keys):
                attempt.stop.set("revoked")

    def remove(self, attempt: Attempt) -> None:
        with self._lock:
            self._attempts.remove(attempt)
            count_as_done(attempt)

    def sample(self) -> Load:
        """Return the load since the last call, so that a job which came and went is seen too."""
        with self._lock:
            added, self._best_added = self._best_added, None
            priorities = [each.lease.priority for each in self._attempts]
            first = min((each.taken_at for each in self._attempts), default=None)
        best = min(priorities + ([] if added is None else [added]), default=None)
        return Load(best, 0 if first is None else self._leases.now() - first)

    def hand_back_paused(self, pauses: Collection[Pause]) -> None:
        """Hand back the jobs that were fetched before their pause, unless they have begun."""
        for attempt in self.attempts() if pauses else ():
            if not attempt.stop.reason and pause_of_message(
                pauses, attempt.lease.queue, attempt.request
            ):
                attempt.stop.set("paused")

    def renew_leases(self) -> None:
        lost, restored = self._leases.renew()
        for attempt in self.attempts():
            if attempt.lease.id in lost:
                attempt.has_lost_its_lease = True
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
