"""Stores the revokes that this worker hears, so that they hold for every worker and for later."""

import itertools
import threading
from collections.abc import Collection, Iterable

from mlxq.store.leases import Leases
from mlxq.store.states import REVOKE_BATCH, JobStates


class HeardRevokes:
    """Holds each revoke until Redis has it. Hearing one does no I/O, so it delays no stop."""

    def __init__(self, name: str, job_states: JobStates, leases: Leases) -> None:
        self._name = name
        self._states = job_states
        self._leases = leases
        self._lock = threading.Lock()
        self._has_news = threading.Event()
        self._job_ids: dict[str, None] = {}  # The newest comes last.
        self._stop_keys: set[str] = set()

    def add(self, job_ids: Iterable[str], stop_keys: Iterable[str]) -> None:
        """The arguments are those of `JobStates.revoke`."""
        with self._lock:
            self._job_ids.update(dict.fromkeys(job_ids))
            self._stop_keys.update(stop_keys)
            self._has_news.set()

    def covers(self, job_id: str, stop_keys: Collection[str]) -> bool:
        with self._lock:
            return job_id in self._job_ids or not self._stop_keys.isdisjoint(stop_keys)

    def are_stored(self) -> bool:
        return not self._has_news.is_set()

    def store_for_ever(self) -> None:
        """Store the newest first, so that one revoke does not wait behind a great many."""
        while self._has_news.wait():
            with self._lock:
                job_ids = list(itertools.islice(reversed(self._job_ids), REVOKE_BATCH))
                stop_keys = list(itertools.islice(self._stop_keys, REVOKE_BATCH))
            self._states.revoke(job_ids, stop_keys, self._name)
            self._leases.wake(job_ids)  # A job that waits for its eta ends now, with its chain.
            with self._lock:
                for job_id in job_ids:
                    del self._job_ids[job_id]
                self._stop_keys.difference_update(stop_keys)
                if not self._job_ids and not self._stop_keys:
                    self._job_ids, self._stop_keys = {}, set()  # A dict never shrinks by itself.
                    self._has_news.clear()
