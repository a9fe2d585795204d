"""A producer's calls to Redis. None waits for a job, and any thread may make them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, get_args

from celery import Celery, states
from celery.backends.redis import RedisBackend
from celery.exceptions import TaskRevokedError
from kombu import Exchange, Queue
from pydantic import ValidationError

from mlxq.errors import Code, JobError, SetupError
from mlxq.events import Entry
from mlxq.job import Job
from mlxq.names import QUEUE, TASK, attempts_key, partial_key, queue_of, sent_key, stream_key
from mlxq.records import Records
from mlxq.result import Error, Result

HIDDEN = "{...}"
"""What Flower and logs show in place of a job's fields."""


@dataclass(frozen=True)
class Status:
    state: str
    """Celery's."""
    is_known: bool
    """False for an id that was never sent, has expired, or was sent by plain Celery and waits."""
    result: Result | None = None
    """Of any ending."""


class Wire(Protocol):
    """What a client needs. mlxq.testing has one that needs no Redis."""

    app: Any

    def send(self, job_id: str, job: Job, **options: Any) -> None: ...

    def follow(self, asks: list[tuple[str, str | None]]) -> list[tuple[Status, list[Entry]]]: ...

    def revoke(self, job_ids: Iterable[str]) -> None: ...

    def forget(self, job_id: str) -> None: ...


class Link:
    def __init__(self, app: Celery) -> None:
        self.app = app
        self._backend = app.backend
        if not isinstance(self._backend, RedisBackend):
            raise SetupError("the Celery app needs a Redis result_backend, where answers are kept")
        if app.conf.result_serializer != "json":
            raise SetupError(
                "the Celery app's result_serializer must be json, as mlxq's results are"
            )
        self.records = Records(self._backend)

    def send(
        self,
        job_id: str,
        job: Job,
        priority: int = 0,
        show_prompt: bool = False,
        queue: str | None = None,
        **options: Any,
    ) -> None:
        """`send_task` would also subscribe to the result, and keep that until it is fetched."""
        app, name = self.app, queue or QUEUE
        # Nobody may ever read an unknown name's queue. On the common one, a worker refuses the job.
        if not queue and job.model and job.model in self.records.known_names():
            name = queue_of(job.model)
        message = app.amqp.as_task_v2(
            job_id,
            TASK,
            kwargs=job.fields(),
            kwargsrepr=None if show_prompt else HIDDEN,
            create_sent_event=app.conf.task_send_sent_event,
            **options,
        )
        route = Queue(name, Exchange(name), routing_key=name)
        with (
            app.producer_or_acquire() as producer,
            producer.connection._reraise_as_library_errors(),
        ):
            app.amqp.send_task_message(
                producer, TASK, message, queue=route, priority=priority, serializer="json"
            )
        records = self.records
        records.redis.set(records.prefix + sent_key(job_id), "", ex=records.seconds)

    def look(self, job_ids: list[str]) -> list[Status]:
        keys = [
            key
            for job_id in job_ids
            for key in (*self._keys(job_id), *self.records.stop_keys([job_id]))
        ]
        stored: Any = self.records.redis.mget(keys)
        return [
            self._status(job_id, *stored[4 * i : 4 * i + 4]) for i, job_id in enumerate(job_ids)
        ]

    def follow(self, asks: list[tuple[str, str | None]]) -> list[tuple[Status, list[Entry]]]:
        """For each id and cursor: its status, and then what its stream has past the cursor."""
        statuses = self.look([job_id for job_id, _ in asks])
        with self.records.redis.pipeline(transaction=False) as pipeline:
            for job_id, cursor in asks:
                if cursor:
                    pipeline.xread({self.records.prefix + stream_key(job_id): cursor})
            replies = iter(pipeline.execute())
        return [
            (status, _entries(next(replies)) if ask[1] else [])
            for ask, status in zip(asks, statuses, strict=True)
        ]

    def revoke(self, job_ids: Iterable[str]) -> None:
        """The keys hold even if no worker is up to hear the broadcast."""
        job_ids, backend = list(job_ids), self._backend
        self.records.revoke(self.records.stop_keys(job_ids))
        error = backend.encode_result(TaskRevokedError("revoked"), states.REVOKED)
        notice = {"status": states.REVOKED, "result": error, "traceback": None, "children": []}
        for job_id in job_ids:
            key = backend.get_key_for_task(job_id)
            value = backend.encode({**notice, "task_id": job_id})
            if self.records.redis.set(key, value, nx=True, ex=self.records.seconds):
                self.records.redis.publish(key, value)
        self.app.control.revoke(job_ids)

    def forget(self, job_id: str) -> None:
        self.records.redis.delete(*self._keys(job_id), self.records.prefix + stream_key(job_id))

    def _keys(self, job_id: str) -> list[Any]:
        ours = (self.records.prefix + key(job_id) for key in (sent_key, partial_key))
        return [self._backend.get_key_for_task(job_id), *ours]

    def _status(self, job_id: str, stored: Any, sent: Any, partial: Any, stop: Any) -> Status:
        if partial:  # One of the app's own workers may have written over the state.
            return Status(states.REVOKED, True, Result.model_validate_json(partial))
        if not stored:
            return Status(states.PENDING, is_known=sent is not None)
        meta = self._backend.decode(stored)
        state, value = meta["status"], meta["result"]
        if state not in states.READY_STATES:
            return self._revoked(job_id) if stop else Status(state, True)
        if state == states.SUCCESS:
            try:
                return Status(state, True, Result.model_validate(value))
            except ValidationError:
                other = JobError("invalid_job", f"{job_id} is the id of another task")
                return Status(state, False, Result.refusal(job_id, "", other))
        if state == states.REVOKED:
            return self._revoked(job_id)
        match value:
            case {"exc_message": [str(message), str(code)]} if code in get_args(Code):
                error = Error(code=code, message=message)
            case _:
                error = Error(code="input_failed", message="a task before this job failed")
        reason = {"timeout": "timeout", "cut_short": "length"}.get(error.code, "error")
        return Status(state, True, Result(id=job_id, model="", finish_reason=reason, error=error))

    def _revoked(self, job_id: str) -> Status:
        """While a worker may still have the job, its partial result is to come."""
        records = self.records
        with records.redis.pipeline() as pipeline:
            pipeline.exists(records.prefix + attempts_key(job_id))
            pipeline.get(records.prefix + partial_key(job_id))
            is_running, copy = pipeline.execute()
        if copy:
            return Status(states.REVOKED, True, Result.model_validate_json(copy))
        nothing = Result(id=job_id, model="", finish_reason="revoked")
        return Status(
            states.REVOKED, True, None if is_running and records.live_workers() else nothing
        )


def _entries(reply: Any) -> list[Entry]:
    entries = reply[0][1] if reply else []
    return [(i.decode(), e[b"type"].decode(), e.get(b"text", b"").decode()) for i, e in entries]
