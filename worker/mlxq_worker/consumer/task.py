"""The task `mlxq.generate`. Each call has a thread, which hands its job over and waits."""

import logging
import threading
import time
from typing import Annotated, Any, NoReturn
from weakref import WeakValueDictionary

from celery import Task, states
from celery.exceptions import Ignore, Reject, TimeLimitExceeded
from celery.utils.time import maybe_iso8601, maybe_make_aware
from pydantic import Field, TypeAdapter, ValidationError

from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.names import TASK, queue_of
from mlxq.records import Records
from mlxq.result import Result
from mlxq_worker.consumer.endings import exception_for, store_revoked, stored_partial
from mlxq_worker.consumer.inputs import read_input, with_input
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.loop import HandedBack

log = logging.getLogger(__name__)

_NUMBER: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, allow_inf_nan=False)])


class Generate(Task):  # type: ignore[misc]
    name = TASK
    Request = "mlxq_worker.consumer.request:JobRequest"
    typing = False
    acks_late = True
    acks_on_failure = True
    acks_on_timeout = True
    throws = (ValueError, RuntimeError, TimeLimitExceeded)

    def __init__(self, engine: Engine, records: Records) -> None:
        self.engine = engine
        self.records = records
        self._guard = threading.Lock()
        self._turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def before_start(self, job_id: str, args: Any, kwargs: Any) -> None:
        """Two deliveries of one job take turns, so that the second finds the first's ending."""
        with self._guard:
            turn = self._turns.setdefault(job_id, threading.Semaphore())
        turn.acquire()
        self.request.turn = turn

    def release_turn(self, **_: Any) -> None:
        """For the signal `task_postrun`, which follows every ending once it is stored."""
        self.request.turn.release()

    def run(self, /, *args: Any, **fields: Any) -> dict[str, Any]:
        request = self.request
        nothing = Result(id=request.id, model=self.engine.name, finish_reason="revoked")
        nothing.metadata = fields.get("metadata")
        self._leave_if_over(nothing, is_entering=True)

        inputs = [read_input(arg) for arg in args]
        try:
            result = self._generate(Job.parse(with_input(fields, inputs)))
        except JobError as error:
            result = Result.refusal(request.id, self.engine.name, error)
        result.metadata = fields.get("metadata")
        result.skipped_inputs = sum(item.skipped for item in inputs)
        if result.finish_reason == "revoked":
            self._end_revoked(result)
        self._leave_if_over(result, is_entering=False)

        _log(result)
        if result.error and fields.get("on_error") != "return":
            raise exception_for(result.error)
        return result.model_dump()

    # The base class's `__call__` raises TypeError on a field named "self".
    __call__ = run

    def _generate(self, job: Job) -> Result:
        request = self.request
        if job.model not in (None, self.engine.name):
            self._forward(job.model)
        # The threads pool ignores time limits, so the engine keeps them, soft and hard alike.
        hard, soft = request.timelimit or (None, None)
        limits = (
            _number("time_limit", hard or self.time_limit),
            _number("soft_time_limit", soft or self.soft_time_limit),
        )
        priority = int(_number("priority", request.delivery_info.get("priority")))
        if not request.ignore_result:
            # Celery's `track_started` would write this before the state is read, over a revoke.
            self.backend.mark_as_started(request.id, hostname=request.hostname)
        time_limit = min(filter(None, limits), default=None)
        future = self.engine.submit(request.id, job, priority, time_limit, self._expires())
        try:
            return future.result()
        except HandedBack as reason:
            log.info("job %s goes back to the queue: %s", request.id, reason)
            if not request.ignore_result and self.backend.get_state(request.id) == states.STARTED:
                self.backend.store_result(request.id, None, states.PENDING)
            raise Reject(str(reason), requeue=True) from None

    def _forward(self, name: str) -> NoReturn:
        known = self.records.known_names()
        if name not in known:
            raise JobError(
                "wrong_model",
                f"model: no worker is named {name!r}; the names are {', '.join(known)}",
            )
        self.signature_from_request(queue=queue_of(name)).apply_async()
        raise Ignore

    def _leave_if_over(self, so_far: Result, is_entering: bool) -> None:
        """A job's ending is written once, and a revoke beats any that is not written yet."""
        request = self.request
        meta = self.backend.get_task_meta(request.id, cache=False)
        if meta["status"] in (states.SUCCESS, states.FAILURE):
            # The delivery that ended it may have died before it told the chord.
            if request.chord:
                self.backend.on_chord_part_return(request, meta["status"], meta["result"])
            raise Ignore
        if meta["status"] == states.REVOKED:
            earlier = stored_partial(meta) if is_entering else None
            self._end_revoked(earlier if earlier and earlier.usage.prompt_tokens else so_far)
        if self.records.is_revoked(request.id, request.stamps) or (
            is_entering and self._is_expired()
        ):
            self._end_revoked(so_far)

    def _end_revoked(self, result: Result) -> NoReturn:
        request = self.request
        result = result.model_copy(
            update={"finish_reason": "revoked", "parsed": None, "error": None}
        )
        expired = self._is_expired() and not self.records.is_revoked(request.id, request.stamps)
        store_revoked(self.backend, result, request, "expired" if expired else "revoked")
        self.send_event("task-revoked", terminated=bool(result.text), signum=None, expired=expired)
        _log(result)
        raise Ignore

    def _expires(self) -> float | None:
        if not self.request.expires:
            return None
        moment = maybe_make_aware(maybe_iso8601(self.request.expires), self.app.timezone)
        return float(moment.timestamp())

    def _is_expired(self) -> bool:
        expires = self._expires()
        return expires is not None and time.time() > expires


def _number(option: str, value: Any) -> float:
    """Celery passes its options on unchecked, and one read from a setting is often a string."""
    try:
        return _NUMBER.validate_python(value or 0)
    except ValidationError:
        raise JobError("invalid_job", f"{option} must be a number, 0 or more") from None


def _log(result: Result) -> None:
    usage = result.usage
    log.info(
        "job %s %s: %d prompt tokens (%d cached), %d generated, %.2f s%s",
        result.id,
        result.error.code if result.error else result.finish_reason,
        usage.prompt_tokens,
        usage.cached_tokens,
        usage.completion_tokens,
        result.timing.total,
        f": {result.error.message}" if result.error else "",
    )
