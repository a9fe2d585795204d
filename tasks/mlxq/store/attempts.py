"""How a worker starts and ends a job. Every write is a compare-and-swap, so one ending stands."""

import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Literal

from celery import states
from celery.exceptions import TaskRevokedError

from mlxq.names import DIRECT_HEADER, SINCE_HEADER
from mlxq.result import Result
from mlxq.store.database import decoded, for_lua
from mlxq.store.message import name_in
from mlxq.store.pauses import run_of
from mlxq.store.round_trips import SharedScript
from mlxq.store.states import JobState, JobStates
from mlxq.store.tenants.usage import counted

Mode = Literal["batch", "alone"]
"""Whether an attempt shares the engine with other jobs, or runs in isolation."""

IGNORED_SECONDS = 3600
WATCHED_SECONDS = 10
WATCHED_JOBS = 1000


class Revoked(Exception):
    """The job has not ended yet, and the only ending that it may have is REVOKED."""


class AlreadyEnded(Exception):
    """The job has an ending, which stands."""

    def __init__(self, ending: JobState) -> None:
        self.ending = ending


class Erased(Exception):
    """The job has been erased, so its ending may hold none of its text."""


class IdTaken(Exception):
    """The id belongs to another tenant's job, whose state this message may not touch."""


class LeaseLost(Exception):
    """The message has gone back to the queue, and the job belongs to another attempt."""


_REFUSALS = {b"revoked": Revoked, b"erased": Erased, b"taken": IdTaken}


class Attempts:
    """The calls that a worker makes for all of its attempts together."""

    def __init__(self, job_states: JobStates) -> None:
        self.states = job_states
        self.withdraw = job_states.db.script("withdraw")
        self._swap = SharedScript(job_states.db.script("records", "swap"))
        self._restore = job_states.db.script("restore")
        self._recording = threading.Lock()
        self.acked: list[str] = []
        """The jobs whose messages have been acked, until their records say so."""
        self._watched: deque[tuple[float, str, bytes]] = deque(maxlen=WATCHED_JOBS)

    def swap(self, key: str, stop_keys: Iterable[str], *arguments: Any) -> Any:
        """Call swap.lua on the state under `key`."""
        return self._swap([*self.states.records.script_keys, key, *stop_keys], arguments)

    def record_acks(self) -> None:
        with self._recording:
            while job_ids := self.acked[:WATCHED_JOBS]:
                self.states.records.mark_acked(job_ids)
                del self.acked[: len(job_ids)]

    def find_revoked(self, records: list["AttemptRecord"]) -> list[bool]:
        """Return, for each attempt, whether a revoke of its job has been stored."""
        keys = [key for record in records for key in (record.key, *record.stop_keys)]
        values: Any = self.states.db.redis.mget(keys) if keys else []
        stored = dict(zip(keys, values, strict=True))
        changed = {r.key for r in records if stored[r.key] != r.seen}
        marked = {key for key in changed if self.states.decode(stored[key]).name == states.REVOKED}
        return [r.key in marked or any(stored[key] for key in r.stop_keys) for r in records]

    def watch_revoked(self, job_id: str, encoded: bytes) -> None:
        self._watched.append((time.monotonic() + WATCHED_SECONDS, job_id, encoded))

    def restore_revoked(self) -> None:
        """Put back each recent REVOKED of ours that one of the app's workers has written over.

        They hear a revoke too, and store it without the partial result. They read and then write,
        so theirs can land on top of ours.
        """
        now = time.monotonic()
        watched = {job_id: ours for until, job_id, ours in self._watched.copy() if until > now}
        keys = [self.states.key(job_id) for job_id in watched]
        stored: Any = self.states.db.redis.mget(keys) if keys else []
        for (job_id, ours), key, found in zip(watched.items(), keys, stored, strict=True):
            if found != ours and self.states.decode(found).is_revoke_notice:
                record = self.states.db.key("job", job_id)
                self._restore([key, record], [found, ours, self.states.result_seconds])


class AttemptRecord:
    """One attempt's view of its job's state. Each method is safe to repeat."""

    def __init__(
        self, attempts: Attempts, request: Any, attempt_id: str, holds_lease: Callable[[], bool]
    ) -> None:
        self._attempts = attempts
        self._states = attempts.states
        self._request = request
        self._id = attempt_id
        self._holds_lease = holds_lease
        self._seconds = self._states.result_seconds
        self.stop_keys = self._states.stop_keys([request.id], request.stamps)
        self.key = self._states.key(request.id)
        if request.ignore_result:
            # Its state is kept apart, so Celery's key can only hold another worker's revoke.
            self.stop_keys.append(self.key)
            self.key, self._seconds = self._states.db.key("ignored", request.id), IGNORED_SECONDS
        self.seen = self._started = b""
        self.follows_erasure = False
        """Whether a job of its tenant was erased so lately that the worker may not have heard."""
        self.seconds_since_sent = 0.0
        """How long before the last write mlxq's client sent the job. It is 0 for plain Celery."""

    def start(self, hostname: str, mode: Mode, since: float) -> list[Mode]:
        """Store STARTED and record this attempt. Return the modes of earlier ones that crashed."""
        started = JobState(states.STARTED, {"hostname": hostname, "pid": os.getpid()}, self._id)
        self._started = self._states.encode(self._request, started)
        return self._swap(self._started, True, "", "", mode=mode, seen_at=since)

    def prepare_ending(
        self,
        ending: JobState,
        result: Result,
        children: Iterable[str] = (),
        has_follow_ups: bool = False,
        has_no_text: bool = False,
        queue: str = "",
        fields: str = "",
    ) -> Callable[[], None]:
        """Return the call that stores an ending. Each repeat of it writes the same bytes.

        `fields` are kept beside it, for `mlxq retry`.
        """
        request = self._request
        encoded = self._states.encode(request, ending, children)
        is_revoke = ending.name == states.REVOKED
        # The app's own workers can write over a revoked job's state, so its result is copied.
        partial = json.dumps(ending.value.args[1], default=str) if is_revoke else ""
        marks = {"follows": int(has_follow_ups), "chord": request.chord and request.group}
        marks |= {"task": request.get("task"), "queue": queue, "run": run_of(request)}
        marks["code"] = (
            result.error.code if result.error and result.has_failed and not is_revoke else ""
        )
        facts = counted(result, is_revoke) | {
            "state": ending.name,
            "delivery": ending.delivery,
            "marks": {name: value for name, value in marks.items() if value},
            "has_no_text": has_no_text,
        }

        def store() -> None:
            self._swap(encoded, not is_revoke, partial, fields, ending=facts)
            if is_revoke and not request.ignore_result:
                self._attempts.watch_revoked(request.id, encoded)

        return store

    def withdraw(self, counts_as_crash: bool = False) -> None:
        """Set the job back to PENDING. An attempt that counts as a crash stays on record."""
        if self._started:
            keys = [self.key, self._states.db.key("attempts", self._request.id)]
            self._attempts.withdraw(keys, [self._started, *([] if counts_as_crash else [self._id])])
            self.seen = self._started = b""

    def _swap(
        self, new: bytes, yields_to_revoke: bool, partial: str, fields: str, **more: Any
    ) -> list[Mode]:
        request, stop_keys = self._request, self.stop_keys if yields_to_revoke else ()
        job = {
            "id": request.id,
            "attempt": self._id,
            "message": request.get("message_tag") or "",
            "direct": bool(request.get(DIRECT_HEADER)),
            "seconds": self._seconds,
            "revoke_seconds": self._states.revoke_seconds,
            **({"since": since} if isinstance(since := request.get(SINCE_HEADER), float) else {}),
            # A message that cannot be read may be any tenant's.
            **({} if request.kwargs is None else {"tenant": name_in(request) or ""}),
        }
        while True:
            arguments = self.seen, new, partial, for_lua(job | more), fields
            verdict, *rest = self._attempts.swap(self.key, stop_keys, *arguments)
            if verdict == b"done":
                self.seen, self.seconds_since_sent = new, float(rest[1])
                self.follows_erasure = bool(rest[2])
                return list(decoded(rest[0]))
            if refusal := _REFUSALS.get(verdict):
                raise refusal
            if verdict == b"freed":
                state, delivery = decoded(rest)
                # The follow-ups cannot have their input any more, and must not wait for it.
                gone = JobState(states.REVOKED, TaskRevokedError("its result is gone"), delivery)
                raise AlreadyEnded(gone if delivery else JobState(state or states.IGNORED))
            found = self._states.decode(rest[0])
            if found.name in states.READY_STATES and not found.is_revoke_notice:
                raise AlreadyEnded(found)
            # A state that is gone may have been another attempt's ending, read and forgotten.
            if not self._holds_lease():
                raise LeaseLost
            if found.is_revoke_notice and yields_to_revoke:
                raise Revoked
            self.seen = rest[0]
