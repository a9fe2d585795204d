"""One delivery of a job, on a thread of its own: start it, store its ending, and ack it."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from celery import Celery, states
from pydantic import Field, TypeAdapter, ValidationError

from mlxq.celery_internals import follow_ups
from mlxq.celery_internals.transport import Outbox
from mlxq.errors import JobError
from mlxq.names import SINCE_HEADER
from mlxq.result import Result
from mlxq.settings import MAX_JOB_BYTES, require_small
from mlxq.store.attempts import (
    AlreadyEnded,
    AttemptRecord,
    Attempts,
    Erased,
    LeaseLost,
    Mode,
    Revoked,
)
from mlxq.store.kept_fields import fields_to_keep
from mlxq.store.leases import Lease, Leases, SentWithAck
from mlxq.store.message import TaskMessage, name_in
from mlxq.store.retry import retry_on_outage
from mlxq.store.states import JobState
from mlxq_worker.consumer.handler import Forward, Handler, StopFlag, TaskCall
from mlxq_worker.consumer.isolation import Isolation
from mlxq_worker.consumer.monitor import Monitor
from mlxq_worker.consumer.tracing import JobSpans
from mlxq_worker.engine.stops import EngineDied, HandedBack

log = logging.getLogger(__name__)

CRASHES_TO_ISOLATE = 2
"""A job that was running during this many worker crashes reruns in isolation.

One crash is not enough: it is most often a kill or a sleep, and running a batch one by one is slow.
"""
CRASHES_TO_FAIL = 2
"""A job fails once this many workers have crashed while it ran in isolation."""

_NUMBER: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, allow_inf_nan=False)])


@dataclass(frozen=True)
class Services:
    """What all the attempts of one worker share."""

    name: str
    fingerprint: str | None
    app: Celery
    handlers: dict[str, Handler]
    leases: Leases
    attempts: Attempts
    monitor: Monitor
    isolation: Isolation
    spans: JobSpans | None
    erase: Callable[[str | None], None]
    """It drops what the engine's caches hold of a tenant."""

    def record(self, request: Any, lease: Lease) -> AttemptRecord:
        return AttemptRecord(self.attempts, request, lease.id, lambda: self.leases.is_held(lease))


class Attempt:
    def __init__(self, services: Services, lease: Lease, message: TaskMessage) -> None:
        self._services = services
        self._message = message
        self._delivery = message.first_lease or lease.id
        self.taken_at = services.leases.now()
        # The offset varies with each round trip, and the engine must go by the same time as this.
        self._expires = message.expires and message.expires - services.leases.clock_offset
        self.nbytes = max(message.size, len(lease.message))
        self._waited = 0.0
        self._headers = message.headers
        self.lease = lease
        self.request = message.request
        self.id: str = self.request.id
        self.name: str = self.request.task
        self.stop = StopFlag()
        self.is_aside = self.has_lost_its_lease = False
        self.record = services.record(self.request, lease)

    def run(self) -> None:
        leases = self._services.leases
        try:
            ending = self._reach_ending()
        except AlreadyEnded as earlier:
            ending = earlier.ending
            if ending.delivery != self._delivery and (self.request.chain or self.request.chord):
                advice = "so this message's chain or chord does not go on; give each job a new id"
                log.warning("job %s has ended before, %s", self.id, advice)
            elif ending.value is None:
                log.warning("job %s has ended and been freed, so it does not run again", self.id)
        except Forward as forward:
            queue = forward.queue
            self._requeue(lambda: leases.forward(self.lease, queue))
            return
        except (HandedBack, LeaseLost) as reason:
            is_lost = self.has_lost_its_lease or isinstance(reason, LeaseLost)
            cause = "this worker was silent until its lease ran out" if is_lost else reason
            log.info("job %s goes back to the queue: %s", self.id, cause)
            self._requeue(lambda: leases.hand_back(self.lease), isinstance(reason, EngineDied))
            return
        if ending.name == states.IGNORED:  # Its id is a new job's by now, which is left alone.
            self._services.monitor.discard(self.lease)
            retry_on_outage(lambda: leases.ack(self.lease, SentWithAck()))
            return
        self._services.handlers[self.name].ended(self.id, self.request.kwargs, ending.name)
        self._ack(ending)

    def _requeue(self, release: Callable[[], None], counts_as_crash: bool = False) -> None:
        retry_on_outage(lambda: self.record.withdraw(counts_as_crash))
        retry_on_outage(release)

    def _reach_ending(self) -> JobState:
        mode: Mode = "batch"
        while True:
            with self._services.isolation.turn(self.id, mode == "alone", lambda: self.stop.reason):
                try:
                    crashes = self._start(mode)
                except Revoked:
                    name = self._services.name
                    return self._end(Result(id=self.id, model=name, finish_reason="revoked"))
                is_fatal = crashes.count("alone") >= CRASHES_TO_FAIL
                if is_fatal or mode == "alone" or len(crashes) < CRASHES_TO_ISOLATE:
                    return self._end(self._result(len(crashes) if is_fatal else 0))
                retry_on_outage(self.record.withdraw)
            log.warning("job %s runs alone: %d workers vanished with it", self.id, len(crashes))
            mode = "alone"

    def _start(self, mode: Mode) -> list[Mode]:
        """Store STARTED, and return the earlier attempts that crashed."""
        self._waited = self._seconds_waited()
        if self.stop.reason == "revoked" or self._has_expired():
            raise Revoked
        if self.stop.reason:
            raise HandedBack(
                "it is paused" if self.stop.reason == "paused" else "the worker is shutting down"
            )
        monitor, since = self._services.monitor, min(self.lease.waiting_since, self.taken_at)
        crashes = retry_on_outage(lambda: self.record.start(monitor.hostname, mode, since))
        self._waited = self._seconds_waited()
        if self.record.follows_erasure:
            self._services.erase(name_in(self.request))
        monitor.started(self.lease, self.id)
        return crashes

    def _seconds_waited(self) -> float:
        """Return the time since the job was sent or, if it has an eta, since it was due."""
        now = self._services.leases.now()
        waited = max(now - self.lease.waiting_since, self.record.seconds_since_sent)
        return max(0, min(waited, now - self._message.due))

    def _has_expired(self) -> bool:
        is_before_its_eta = self._message.due < (self._message.eta or 0)
        return self._expires is not None and (is_before_its_eta or time.time() > self._expires)

    def _result(self, fatal_crashes: int) -> Result:
        try:
            if fatal_crashes:
                message = f"the worker died or hung {fatal_crashes} times while it had this job"
                raise JobError(
                    "worker_crashed", f"{message}, {CRASHES_TO_FAIL} of them with no other"
                )
            require_small(self._message.size)
            return self._services.handlers[self.name].run(self._call())
        except JobError as error:
            return Result.refusal(self.id, self._services.name, error)

    def _call(self) -> TaskCall:
        request, task = self.request, self._services.app.tasks[self.name]
        hard, soft = request.timelimit or (None, None)
        limits = (
            _number("time_limit", hard or task.time_limit),
            _number("soft_time_limit", soft or task.soft_time_limit),
        )
        priority = int(_number("priority", request.delivery_info["priority"]))
        limit, expires = min(filter(None, limits), default=None), self._expires
        report = functools.partial(self._services.monitor.progressed, self.lease, self.id)
        options = priority, limit, expires, self.stop, report, self._aside
        return TaskCall(self.id, request.args, request.kwargs, self.lease.queue, *options)

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        self.is_aside = True
        try:
            yield
        finally:
            self.is_aside = False

    def _end(self, result: Result) -> JobState:
        """Store a result as the job's ending. A revoke beats any ending that is not stored yet."""
        result.fingerprint = result.fingerprint or self._services.fingerprint
        result.tenant = name_in(self.request)
        result.metadata = self.request.kwargs.get("metadata")
        result.timing.queued += self._waited
        if result.finish_reason != "revoked" and self.stop.reason != "revoked":
            returns_errors = self.request.kwargs.get("on_error") == "return"
            try:
                return self._store(JobState.of(result, self._delivery, returns_errors), result)
            except Revoked:
                self.stop.set("revoked")
        has_expired = self.stop.reason != "revoked" and self._has_expired()
        why = "expired" if has_expired else "revoked"
        try:
            return self._store(JobState.revoked(result, self._delivery, why), result)
        except Erased:
            self._services.erase(result.tenant)  # The job may have left the engine only just now.
            self.request.update(args=[], kwargs={"tenant": result.tenant})
            facts = result.facts()
            return self._store(JobState.revoked(facts, self._delivery), facts, has_no_text=True)

    def _store(self, ending: JobState, result: Result, has_no_text: bool = False) -> JobState:
        children = follow_ups.name_children(self.request, self._delivery)
        children = children if ending.name == states.SUCCESS else []
        follows = follow_ups.are_due(self._services.app, self.request)
        has_failed = result.has_failed and ending.name != states.REVOKED
        is_kept = has_failed and self._message.size <= MAX_JOB_BYTES
        fields = fields_to_keep(self._message, self.lease.queue) if is_kept else ""
        facts = children, follows, has_no_text, self.lease.queue, fields
        retry_on_outage(self.record.prepare_ending(ending, result, *facts))
        self._services.monitor.ended(result, ending)
        if spans := self._services.spans:
            self._headers = spans.record(result, self.request.kwargs, self._waited, self._headers)
        return ending

    def _ack(self, ending: JobState) -> None:
        """Ack the message. If it is the one that ended the job, push the follow-ups with it."""
        services = self._services
        since = self.request.get(SINCE_HEADER) or self.taken_at
        outbox = Outbox(self._delivery, self._headers, services.monitor.shows(self.request), since)
        if ending.delivery == self._delivery:
            details = self.request, ending.name, ending.value, outbox
            outbox = retry_on_outage(lambda: follow_ups.collect(services.app, *details))
        events = services.monitor.last_events(self.lease, self.request, ending)
        sent = SentWithAck(*events, outbox.messages)
        if retry_on_outage(lambda: services.leases.ack(self.lease, sent)):
            services.attempts.acked.append(self.id)
            if follow_ups.are_due(services.app, self.request):  # Freeing its result waits for this.
                retry_on_outage(services.attempts.record_acks)
            for clean_up in outbox.clean_ups.values():
                retry_on_outage(clean_up)


def _number(option: str, value: Any) -> float:
    """Celery passes its options on unchecked, and one that came from a setting is often text."""
    try:
        return _NUMBER.validate_python(value or 0)
    except ValidationError:
        raise JobError("invalid_job", f"{option} must be a number, 0 or more") from None
