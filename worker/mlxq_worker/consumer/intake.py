"""Takes messages from the queues while there is room, and gives each job a thread."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from mlxq.errors import JobError
from mlxq.store.attempts import IdTaken
from mlxq.store.leases import Lease
from mlxq.store.message import BadMessage, read_message
from mlxq.store.pauses import pause_of_message
from mlxq.store.records import taken_id
from mlxq.store.retry import retry_on_outage
from mlxq_worker.consumer.attempt import Attempt, Services
from mlxq_worker.consumer.controls import WorkerControls
from mlxq_worker.consumer.dead_letters import dead_letter
from mlxq_worker.consumer.in_flight import InFlight

POLL_SECONDS = 0.02
"""A Lua script cannot block, so an empty queue is polled, and more often just after a job ends."""
IN_FLIGHT_BYTES = 256 << 20
"""No job is taken while the messages in flight, of its priority or better, are this large."""


class Gate(Protocol):
    """Says which queues a process may take messages from."""

    @property
    def held_until(self) -> float: ...
    def readable(self, queues: list[str]) -> list[str]: ...


class Intake:
    def __init__(
        self,
        services: Services,
        in_flight: InFlight,
        controls: WorkerControls,
        gate: Gate,
        batch: int,
        route: Callable[[Lease, Any], str | None] = lambda lease, request: None,
    ) -> None:
        """If `route` gives a queue for a message, it is forwarded there without an attempt."""
        self._services, self._in_flight = services, in_flight
        self._controls, self._gate, self._route = controls, gate, route
        # A few jobs are prefetched, so that a slot is filled in the step that frees it.
        self.capacity = batch + max(2, batch // 4)
        most = (1 + services.leases.priorities) * self.capacity
        self._threads = ThreadPoolExecutor(most, "mlxq-job")
        self._has_room = threading.Event()
        self._is_closed = False
        self._turn = 0

    def run(self) -> None:
        pause = POLL_SECONDS
        while not self._is_closed:
            self._has_room.clear()
            leases = retry_on_outage(self._take)
            for lease in leases:
                self._accept(lease)
            if not leases:
                has_ended = self._has_room.wait(pause)
                pause = POLL_SECONDS / 8 if has_ended else min(2 * pause, POLL_SECONDS)

    def close(self) -> None:
        self._is_closed = True

    def _take(self) -> list[Lease]:
        """The tasks share the queues, so while one waits for its rate limit, all of them wait."""
        leases, (*ahead, room) = self._services.leases, self._rooms()
        leases.take_until = self._gate.held_until
        queues = self._gate.readable(self._controls.queues())
        buckets = self._controls.buckets.values()
        if self._is_closed or not any([*ahead, room]) or any(b.expected_time() for b in buckets):
            return []
        if buckets:
            ahead, room = [min(1, each) for each in ahead], min(1, room)
        first = self._turn % (len(queues) or 1)
        # Even with no queue to read, this requeues the jobs whose eta has come.
        taken = leases.take(queues[first:] + queues[:first], room, ahead)
        self._turn += len(taken)
        return taken

    def _rooms(self) -> list[int]:
        """Return the room for each priority. Jobs of a lower one take none, as they give way."""
        attempts, rooms = self._in_flight.attempts(), []
        for priority in range(self._services.leases.priorities):
            rivals = [each for each in attempts if each.lease.priority <= priority]
            aside = min(self.capacity, sum(each.is_aside for each in rivals))
            is_heavy = sum(each.nbytes for each in rivals) >= IN_FLIGHT_BYTES
            rooms.append(0 if is_heavy else max(0, self.capacity + aside - len(rivals)))
        return rooms

    def _accept(self, lease: Lease) -> None:
        services = self._services
        try:
            message = read_message(lease.message, services.handlers, services.app.timezone)
        except BadMessage as error:
            if error.request:
                services.monitor.received(lease, error.request)
            dead_letter(services, lease, error.request, error)
            return
        if self._holds_back(lease, message.request):
            return
        attempt, is_due = Attempt(services, lease, message), message.due <= services.leases.now()
        queue = retry_on_outage(lambda: self._route(lease, message.request)) if is_due else None
        if queue and not self._is_revoked(attempt):
            retry_on_outage(lambda: services.leases.forward(lease, queue))
            return
        services.monitor.received(lease, message.request)
        if not is_due and self._schedule(attempt, message.due):
            return
        bucket = self._controls.buckets.get(message.request.task)
        if bucket and not self._is_revoked(attempt):
            bucket.can_consume()
        self._in_flight.add(attempt)
        self._threads.submit(self._run, attempt)

    def _holds_back(self, lease: Lease, request: Any) -> bool:
        """Move a message that is paused to where it waits, and return True."""
        leases = self._services.leases
        pause = pause_of_message(leases.pauses, lease.queue, request)
        if pause and pause.kind == "queue":
            retry_on_outage(lambda: leases.forward(lease, pause.name))
        elif pause:
            retry_on_outage(lambda: leases.park(lease, pause, request))
        return bool(pause)

    def _is_revoked(self, attempt: Attempt) -> bool:
        retry_on_outage(lambda: self._in_flight.check_revokes([attempt]))
        return attempt.stop.reason == "revoked"

    def _schedule(self, attempt: Attempt, due: float) -> bool:
        """Leave a job in Redis until it is due. Return False if it is revoked, and so ends now."""
        leases = self._services.leases
        if self._is_revoked(attempt):
            return False
        retry_on_outage(lambda: leases.schedule(attempt.lease, attempt.id, due))
        if self._is_revoked(attempt):  # The revoke came just too early to find the job scheduled.
            retry_on_outage(lambda: leases.wake([attempt.id]))
        return True

    def _run(self, attempt: Attempt) -> None:
        try:
            attempt.run()
        except IdTaken:
            dead_letter(self._services, attempt.lease, attempt.request, taken_id())
        except Exception as error:
            failure = JobError.of(error, attempt.id, "handling it")
            dead_letter(self._services, attempt.lease, attempt.request, failure)
        finally:
            self._services.leases.abandon(attempt.lease)
            self._in_flight.remove(attempt)
            self._has_room.set()
