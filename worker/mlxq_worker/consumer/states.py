"""A job's state in the result backend. Every write is a compare-and-swap, so one ending stands."""

import json
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

from celery import states

from mlxq.names import attempts_key, ignored_key, partial_key, sent_key
from mlxq.records import Records
from mlxq_worker.consumer.endings import Ending
from mlxq_worker.consumer.scripts import script

Company = Literal["batch", "alone"]

IGNORED_SECONDS = 3600
WATCHED_SECONDS = 10
WATCHED_JOBS = 1000
_DELIVERY = "mlxq_delivery"


class Revoked(Exception):
    """The job has no ending of ours yet, and the only one that it can have is REVOKED."""


class Ended(Exception):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class LeaseLost(Exception):
    """The message has gone back to the queue, and the job is another attempt's."""


class States:
    def __init__(self, backend: Any, records: Records) -> None:
        self.backend = backend
        self.records = records
        self.swap = script(records.redis, "swap")
        self.withdraw = script(records.redis, "withdraw")
        self._watched: deque[tuple[float, str, bytes]] = deque(maxlen=WATCHED_JOBS)

    def encode(self, request: Any, ending: Ending, children: list[str] | None = None) -> bytes:
        backend = self.backend
        value = backend.encode_result(ending.value, ending.state)
        meta = backend._get_result_meta(value, ending.state, None, request)
        meta["children"] = [((child, None), None) for child in children or []]
        encoded = backend.encode({**meta, "task_id": request.id, _DELIVERY: ending.delivery})
        return encoded if isinstance(encoded, bytes) else str(encoded).encode()

    def decode(self, stored: bytes | None) -> Ending:
        if not stored:
            return Ending(states.PENDING, None)
        meta = self.backend.decode_result(stored)
        return Ending(meta["status"], meta["result"], meta.get(_DELIVERY))

    def end_if_pending(self, request: Any, ending: Ending) -> None:
        self._replace(request.id, b"", self.encode(request, ending))

    def watch_revoked(self, job_id: str, encoded: bytes) -> None:
        self._watched.append((time.monotonic() + WATCHED_SECONDS, job_id, encoded))

    def restore_revoked(self) -> None:
        """The app's own workers hear a revoke too, and store it without the partial result. They
        read and then write, so theirs can land on top of ours.
        """
        now = time.monotonic()
        watched = {job_id: ours for until, job_id, ours in self._watched.copy() if until > now}
        keys = [self.backend.get_key_for_task(job_id) for job_id in watched]
        stored: Any = self.records.redis.mget(keys) if keys else []
        for (job_id, ours), found in zip(watched.items(), stored, strict=True):
            if found != ours and self.decode(found).is_notice:
                self._replace(job_id, found, ours)

    def own_keys(self, job_id: str) -> list[str]:
        return [self.records.prefix + key(job_id) for key in (attempts_key, sent_key, partial_key)]

    def _replace(self, job_id: str, expected: bytes, new: bytes) -> None:
        keys = [self.backend.get_key_for_task(job_id), *self.own_keys(job_id)]
        self.swap(keys, [expected, new, self.backend.expires or 0, ""])


class JobState:
    """One attempt's view of it. Each method is safe to repeat."""

    def __init__(
        self, store: States, request: Any, attempt: str, holds_lease: Callable[[], bool]
    ) -> None:
        self._store = store
        self._request = request
        self._attempt = attempt
        self._holds_lease = holds_lease
        self._own_keys = store.own_keys(request.id)
        self.stop_keys = store.records.stop_keys([request.id], request.stamps)
        self.key: str = store.backend.get_key_for_task(request.id).decode()
        self._seconds = store.backend.expires or 0
        if request.ignore_result:
            # Its state is kept apart, so Celery's key can only hold another worker's revoke.
            self.stop_keys.append(self.key)
            self.key = store.records.prefix + ignored_key(request.id)
            self._seconds = IGNORED_SECONDS
        self.seen = b""
        self._started = b""

    def start(self, hostname: str, company: Company) -> list[Company]:
        """Store STARTED and record the attempt. Return the earlier ones that vanished."""
        started = Ending(states.STARTED, {"hostname": hostname}, self._attempt)
        self._started = self._store.encode(self._request, started)
        record = self._attempt, company, self._store.records.seconds
        return [kind.decode() for kind in self._swap(self._started, True, "", *record)]

    def encode(self, ending: Ending, children: list[str]) -> bytes:
        return self._store.encode(self._request, ending, children)

    def end(self, encoded: bytes, ending: Ending) -> None:
        """The app's own workers write over a revoked job's state, so its result is copied."""
        is_revoke = ending.state == states.REVOKED
        partial = json.dumps(ending.value.args[1], default=str) if is_revoke else ""
        self._swap(encoded, not is_revoke, partial)
        if is_revoke and not self._request.ignore_result:
            self._store.watch_revoked(self._request.id, encoded)

    def withdraw(self, is_suspect: bool) -> None:
        """Back to PENDING. A suspect's attempt stays on record, as a killed worker's does."""
        if self._started:
            attempt = [] if is_suspect else [self._attempt]
            self._store.withdraw([self.key, self._own_keys[0]], [self._started, *attempt])
            self.seen = self._started = b""

    def _swap(self, new: bytes, yields_to_revoke: bool, *record: Any) -> list[Any]:
        keys = [self.key, *self._own_keys, *(self.stop_keys if yields_to_revoke else ())]
        while True:
            verdict, *rest = self._store.swap(keys, [self.seen, new, self._seconds, *record])
            if verdict == b"done":
                self.seen = new
                return list(rest[0])
            if verdict == b"revoked":
                raise Revoked
            found = self._store.decode(rest[0])
            if found.state in states.READY_STATES and not found.is_notice:
                raise Ended(found)
            # A state that is gone may have been another attempt's ending, read and forgotten.
            if not self._holds_lease():
                raise LeaseLost
            if found.is_notice and yields_to_revoke:
                raise Revoked
            self.seen = rest[0]
