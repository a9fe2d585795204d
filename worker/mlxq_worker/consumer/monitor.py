"""Tells the log and Celery's monitors, such as Flower, what becomes of each job."""

import logging
import os
import threading
from collections.abc import Callable
from typing import Any

from celery import Celery, states
from celery.utils.time import utcoffset

from mlxq.errors import without_quotes
from mlxq.names import SHOW_HEADER
from mlxq.result import Result, Timing
from mlxq.store.broker import Broker
from mlxq.store.leases import Lease
from mlxq.store.retry import retry_on_outage
from mlxq.store.states import JobState
from mlxq.store.task_events import EventTopic, TaskEvent, ending_event, without_text

log = logging.getLogger(__name__)

EVENT_SECONDS = 0.1

Count = Callable[[str, Timing], None]
"""It is told the outcome and the timing of each ending."""


class Monitor:
    """Events go out together on a timer. An ending goes out with its ack, so no crash loses it."""

    def __init__(
        self,
        app: Celery,
        broker: Broker,
        hostname: str,
        count: Count,
        now: Callable[[], float],
        sends_events: Callable[[], bool],
        shows_text: bool,
    ) -> None:
        self._shows_text = shows_text
        self.hostname, self._count = hostname, count
        self._now = now
        self._sends_events = sends_events
        self._clock = app.clock
        self._topic = EventTopic(app, broker)
        self._lock = threading.Lock()
        self._unsent: dict[str, list[TaskEvent]] = {}  # The key is a lease's id.

    def shows(self, request: Any) -> bool:
        """Return whether the job's sender or the operator has asked for its text in events."""
        return self._shows_text or bool(request.get(SHOW_HEADER))

    def describe(self, request: Any, taken_at: float, safe: bool) -> dict[str, Any]:
        """Return a job's entry for `inspect active`. A safe one does not show its arguments."""
        whole = {"args": request.args, "kwargs": request.kwargs}
        return {
            "id": request.id,
            "name": request.task,
            "type": request.task,
            **(whole if self.shows(request) and not safe else self._arguments(request)),
            "hostname": self.hostname,
            "time_start": taken_at,
            "acknowledged": False,
            "delivery_info": request.delivery_info,
            "worker_pid": os.getpid(),
        }

    def received(self, lease: Lease, request: Any) -> None:
        details = {n: request.get(n) for n in ("root_id", "parent_id", "retries", "eta", "expires")}
        details |= self._arguments(request)
        self._record(lease, type="task-received", uuid=request.id, name=_name(request), **details)

    def started(self, lease: Lease, job_id: str) -> None:
        self._record(lease, type="task-started", uuid=job_id)

    def progressed(self, lease: Lease, job_id: str, how_far: str) -> None:
        """Flower shows these words where the result will be."""
        self._record(lease, type="task-progress", uuid=job_id, result=how_far)

    def last_events(self, lease: Lease, request: Any, ending: JobState) -> tuple[str, str]:
        """Return a topic and a message, which holds a job's unsent events and then its ending."""
        details = ending_event(ending, self.shows(request))
        last = self._event(uuid=request.id, name=_name(request), **details)
        with self._lock:
            events = [*self._unsent.pop(lease.id, ()), last]
        return self._topic.name, self._topic.encode(events) if self._sends_events() else ""

    def discard(self, lease: Lease) -> None:
        with self._lock:
            self._unsent.pop(lease.id, None)

    def send_events(self) -> None:
        with self._lock:
            unsent, self._unsent = self._unsent, {}
        if events := [event for of_job in unsent.values() for event in of_job]:
            retry_on_outage(lambda: self._topic.publish(events))

    def ended(self, result: Result, ending: JobState) -> None:
        """Log and count an ending that this worker has stored."""
        error, usage, outcome = result.error, result.usage, result.finish_reason
        seconds = result.timing.total
        if ending.name == states.REVOKED:
            error, outcome = None, ending.value.args[0]
        code = error.code if error else outcome
        self._count(code, result.timing)
        line = "job %s %s: %d prompt tokens (%d cached), %d generated, %.2f s%s"
        counts = usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens
        cause = f": {without_quotes(error.message)}" if error else ""
        fields = {
            "job": result.id,
            "ending": code,
            "tenant": result.tenant,
            **vars(usage),
            "seconds": seconds,
        }
        log.info(line, result.id, code, *counts, seconds, cause, extra={"fields": fields})

    def _arguments(self, request: Any) -> dict[str, Any]:
        shown = {"args": request.get("argsrepr"), "kwargs": request.get("kwargsrepr")}
        return shown if self.shows(request) else without_text(shown)

    def _record(self, lease: Lease, **fields: Any) -> None:
        if self._sends_events():
            event = self._event(**fields)
            with self._lock:
                self._unsent.setdefault(lease.id, []).append(event)

    def _event(self, **fields: Any) -> TaskEvent:
        origin = {"hostname": self.hostname, "pid": os.getpid(), "utcoffset": utcoffset()}
        return {**origin, "clock": self._clock.forward(), "timestamp": self._now(), **fields}


def _name(request: Any) -> Any:
    return request.get("shadow") or request.task
