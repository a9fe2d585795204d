"""A job's state in the result backend, as workers write it and as producers read it.

States are stored in Celery's format. A failure is a builtin exception or one of Celery's, so that
a producer without mlxq can catch it.
"""

import hashlib
import json
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

from celery import states
from celery.app.task import Context
from celery.exceptions import TaskRevokedError, TimeLimitExceeded
from celery.utils.functional import maybe_list
from pydantic import ValidationError

from mlxq.celery_internals.calls import encode_state
from mlxq.errors import Code, JobError
from mlxq.result import Error, Result
from mlxq.settings import RESULT_SECONDS
from mlxq.store.database import Database, decoded, for_lua, starting_with
from mlxq.store.records import JobRecords
from mlxq.store.workers import WorkerRegister
from mlxq.tasks import TASKS

REVOKE_BATCH = 1000
"""How many revokes one call stores, or one broadcast carries."""

_DELIVERY, _FACTS = "mlxq_delivery", "mlxq_result"
_EXCEPTIONS: dict[str, type[Exception]] = {
    "timeout": TimeLimitExceeded,
    "engine_error": RuntimeError,
    "worker_crashed": RuntimeError,
    "load_failed": RuntimeError,
}
_TAKEN_BY_A_STRANGER = (
    "a Celery worker that is not mlxq's took this job from the queue, and could not run it. "
    "`mlxq doctor` names that worker. Take the queue away from it, and send the job again"
)


def exception_for(code: str) -> type[Exception]:
    return _EXCEPTIONS.get(code, ValueError)


def batches_of(names: Iterable[str]) -> list[list[str]]:
    listed = list(names)
    return [listed[at : at + REVOKE_BATCH] for at in range(0, len(listed), REVOKE_BATCH)]


@dataclass(frozen=True)
class JobState:
    """One of Celery's states, with its return value or its exception."""

    name: str
    value: Any = None
    delivery: str | None = None
    """The message that ended the job. Only that message sends the job's follow-ups."""
    facts: dict[str, Any] | None = None
    """A failure's result, without its text. Logs get the exception whole, so it is kept apart."""

    @property
    def is_revoke_notice(self) -> bool:
        """Whether this only marks a revoke. No worker has ended the job, so its chain waits."""
        return self.name == states.REVOKED and self.delivery is None

    @classmethod
    def of(cls, result: Result, delivery: str, returns_errors: bool = False) -> Self:
        if (error := result.error) and not returns_errors:
            exception = exception_for(error.code)(error.message, error.code)
            facts = result.facts().model_dump() | {"metadata": result.metadata}
            return cls(states.FAILURE, exception, delivery, facts)
        return cls(states.SUCCESS, result.model_dump(), delivery)

    @classmethod
    def revoked(cls, so_far: Result, delivery: str | None, why: str = "revoked") -> Self:
        partial = {"finish_reason": "revoked", "parsed": None, "confidence": None, "error": None}
        return cls(states.REVOKED, TaskRevokedError(why, so_far.model_dump() | partial), delivery)


@dataclass(frozen=True)
class JobStatus:
    """What a producer learns about a job."""

    state: str
    is_known: bool
    """False for an id that was never sent, has expired, or was sent by plain Celery and waits."""
    result: Result | None = None
    """Once the job has ended, this is set whatever the ending."""
    tenant: str | None = None
    has_owner: bool = False
    """Whether `tenant` is known. An earlier release did not record it."""
    is_ours: bool = True
    """False unless mlxq has sent the job or a worker has had it. It may be the app's own task."""
    is_freed: bool = False
    """Whether its result has been freed or erased."""
    is_erased: bool = False


class JobStates:
    def __init__(self, backend: Any, db: Database, workers: WorkerRegister) -> None:
        self._backend = backend
        self._workers = workers
        self._revoke, self._read = db.script("records", "revoke"), db.script("records", "read")
        self._versions = db.script("records", "versions")
        self.db = db
        self.result_seconds: int = backend.expires or 0
        self.revoke_seconds = max(RESULT_SECONDS, self.result_seconds)
        """However briefly results are kept, a revoke has to last while its job is queued."""
        self.records = JobRecords(db, self.key("?").removesuffix("?"), self.revoke_seconds)

    def key(self, job_id: str) -> str:
        """Return Celery's own key for a job's state."""
        return str(decoded(self._backend.get_key_for_task(job_id)))

    def stop_keys(self, job_ids: Iterable[str], stamps: Mapping[str, Any] | None) -> list[str]:
        """Return the keys that record a revoke of these ids, or of any value of these stamps."""
        keys = [self.db.key("stop", job_id) for job_id in job_ids]
        for header, values in (stamps or {}).items():
            for value in maybe_list(values) or []:
                stamp = json.dumps([header, value], sort_keys=True, default=str)
                keys.append(self.db.key("stamp", hashlib.sha256(stamp.encode()).hexdigest()))
        return keys

    def encode(self, request: Any, state: JobState, children: Iterable[str] = ()) -> bytes:
        more = {
            "children": [((child, None), None) for child in children],
            _DELIVERY: state.delivery,
            **({_FACTS: state.facts} if state.facts else {}),
        }
        return encode_state(self._backend, request, state.name, state.value, more)

    def decode(self, stored: bytes | None) -> JobState:
        """An exception stays in its JSON form, so that reading one imports nothing."""
        meta = self._backend.decode(stored) if stored else {"status": states.PENDING}
        return JobState(meta["status"], meta.get("result"), meta.get(_DELIVERY), meta.get(_FACTS))

    def revoke(self, job_ids: list[str], stop_keys: Iterable[str] = (), model: str = "") -> None:
        """Store a batch of revokes, and mark as REVOKED those of the jobs that have no state yet.

        Any Celery worker does the same. A job's chain ends later, when a worker takes its message.
        `stop_keys` are further revokes to store, for which no job is marked.
        """
        blank = uuid.uuid4().hex
        nothing = Result(id=blank, model=model, finish_reason="revoked")
        notice = self.encode(Context(id=blank), JobState.revoked(nothing, None))
        request = {
            "ids": job_ids,
            "keys": list(stop_keys),
            "seconds": self.revoke_seconds,
            # Celery reads a plain state even if it compresses its own.
            "notice": json.dumps(self._backend.decode(notice)).split(f'"{blank}"'),
        }
        self._revoke(self.records.script_keys, [for_lua(request)])

    def sent_at(self, job_ids: list[str]) -> list[float | None]:
        """Return when each open job was sent or, for plain Celery's, when a worker first saw it."""
        with self.db.redis.pipeline(transaction=False) as pipeline:
            for job_id in job_ids:
                pipeline.get(self.db.key("sent", job_id))
                pipeline.hmget(self.db.key("job", job_id), ["time", "ended"])
            stored = pipeline.execute()
        pairs = zip(stored[::2], stored[1::2], strict=True)
        times = (sent or (None if has_ended else seen) for sent, (seen, has_ended) in pairs)
        return [float(time) if time else None for time in times]

    def is_revoked(self, job_id: str) -> bool:
        return bool(self.db.redis.exists(self.db.key("stop", job_id)))

    def renew_revokes(self) -> None:
        """Let every revoke last afresh. A pause can keep its job queued for any length of time."""
        for prefix in (self.db.key("stop", ""), self.db.key("stamp", "")):
            with self.db.redis.pipeline(transaction=False) as pipeline:
                for key in self.db.redis.scan_iter(starting_with(prefix), 10_000):
                    pipeline.expire(key, self.revoke_seconds)
                    if len(pipeline) == REVOKE_BATCH:
                        pipeline.execute()
                pipeline.execute()

    def read(self, job_ids: list[str]) -> list[JobStatus]:
        stored = self._read(self.records.script_keys, job_ids)
        return [self._status(i, *each) for i, each in zip(job_ids, stored, strict=True)]

    def versions(self, job_ids: list[str]) -> list[str]:
        """Return a word for each job, which changes whenever its status or its stream does."""
        return str(decoded(self._versions(self.records.script_keys, job_ids))).split()

    def read_states(self, job_ids: list[str]) -> list[JobState]:
        """Return each job's stored state. A revoke counts as its ending, since it will be."""
        keys = [
            key
            for i in job_ids
            for key in (self.key(i), self.db.key("ignored", i), self.db.key("stop", i))
        ]
        stored: Any = self.db.redis.mget(keys) if keys else []
        found = []
        for own, ignored, stop in zip(stored[::3], stored[1::3], stored[2::3], strict=True):
            state = self.decode(ignored or own)
            is_revoked = stop and state.name not in states.READY_STATES
            found.append(JobState(states.REVOKED) if is_revoked else state)
        return found

    def _status(self, job_id: str, stored: bytes, partial: bytes, *record: bytes) -> JobStatus:
        tenant, marks = decoded(record[0]) or None, set(decoded(record[1]).split())
        state = self.decode(stored)
        if "erased" in marks:
            nothing = Result(id=job_id, model="", finish_reason="revoked")
            status = JobStatus(states.REVOKED, False, nothing)
        elif partial:  # One of the app's own workers may have written over the state.
            status = JobStatus(states.REVOKED, True, Result.model_validate_json(partial))
        elif stored or {"sent", "stop"} <= marks:
            status = self._status_of(job_id, state, "stop" in marks)
        else:
            status = JobStatus(states.PENDING, is_known="sent" in marks)
        if status.result and tenant:
            status.result.tenant = tenant
        is_ours = bool(marks & {"record", "sent"} or partial or state.delivery)
        is_erased = "erased" in marks
        is_freed = is_erased or ("ended" in marks and not (stored or partial))
        return replace(
            status,
            tenant=tenant,
            has_owner="record" in marks,
            is_ours=is_ours,
            is_freed=is_freed,
            is_erased=is_erased,
        )

    def _status_of(self, job_id: str, state: JobState, is_stopped: bool) -> JobStatus:
        if state.name == states.REVOKED or (is_stopped and state.name not in states.READY_STATES):
            return JobStatus(states.REVOKED, True, self._partial_result(job_id))
        if state.name not in states.READY_STATES:
            return JobStatus(state.name, True)
        if state.facts:
            return JobStatus(state.name, True, Result.model_validate(state.facts))
        if state.name == states.SUCCESS:
            try:
                return JobStatus(state.name, True, Result.model_validate(state.value))
            except ValidationError:
                other = JobError("invalid_job", f"{job_id} is the id of another task")
                return JobStatus(state.name, False, Result.refusal(job_id, "", other))
        match state.value:
            case {"exc_message": [str(message), str(code)]} if code in get_args(Code):
                error = Error(code=code, message=message)
            case {"exc_type": "NotRegistered", "exc_message": [task]} if task in TASKS:
                error = Error(code="job_lost", message=_TAKEN_BY_A_STRANGER)
            case _:
                error = Error(code="input_failed", message="a task before this job failed")
        reason = {"timeout": "timeout", "cut_short": "length"}.get(error.code, "error")
        failure = Result(id=job_id, model="", finish_reason=reason, error=error)
        return JobStatus(state.name, True, failure)

    def _partial_result(self, job_id: str) -> Result | None:
        """Return None while a worker may still have the revoked job, and so a result to store."""
        # An ending removes the attempts and stores the copy at once, hence this order of reads.
        with self.db.redis.pipeline(transaction=False) as pipeline:
            pipeline.exists(self.db.key("attempts", job_id))
            pipeline.get(self.db.key("partial", job_id))
            is_running, copy = pipeline.execute()
        if copy:
            return Result.model_validate_json(copy)
        if is_running and self._workers.live():
            return None
        return Result(id=job_id, model="", finish_reason="revoked")
