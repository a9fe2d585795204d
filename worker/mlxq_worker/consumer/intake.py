"""Taking messages while there is room, and giving each job a thread."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery.app.task import Context

from mlxq.errors import JobError
from mlxq.result import Result
from mlxq_worker.consumer import follow_ups
from mlxq_worker.consumer.attempt import Attempt, Services
from mlxq_worker.consumer.endings import Ending
from mlxq_worker.consumer.holdings import Holdings
from mlxq_worker.consumer.leases import Lease
from mlxq_worker.consumer.message import Garbage, read_message
from mlxq_worker.consumer.states import Ended, JobState, LeaseLost, Revoked
from mlxq_worker.consumer.transport import Outbox

log = logging.getLogger(__name__)

POLL_SECONDS = 0.02
"""A script cannot block, so an empty queue is polled: more often just after a job has ended."""


class Intake:
    def __init__(
        self,
        services: Services,
        holdings: Holdings,
        queues: Callable[[], list[str]],
        rate_limit: Callable[[], Any],
    ) -> None:
        self._services = services
        self._holdings = holdings
        self._queues = queues
        self._rate_limit = rate_limit
        batch = services.engine.max_batch
        # A few jobs wait prepared, so that a slot is filled in the step that frees it.
        self.capacity = batch + max(2, batch // 4)
        self._threads = ThreadPoolExecutor(self.capacity, "mlxq-job")
        self._has_room = threading.Event()
        self._is_closed = False
        self._turn = 0

    def run(self) -> None:
        pause = POLL_SECONDS
        while not self._is_closed:
            self._has_room.clear()
            leases = self._services.outages.outlast(self._take)
            for lease in leases:
                self._accept(lease)
            if not leases:
                has_ended = self._has_room.wait(pause)
                pause = POLL_SECONDS / 8 if has_ended else min(2 * pause, POLL_SECONDS)

    def close(self) -> None:
        self._is_closed = True

    def _take(self) -> list[Lease]:
        room, queues, bucket = (
            self.capacity - len(self._holdings),
            self._queues(),
            self._rate_limit(),
        )
        if self._is_closed or not room or not queues or (bucket and bucket.expected_time()):
            return []
        first = self._turn % len(queues)
        leases = self._services.leases.take(queues[first:] + queues[:first], 1 if bucket else room)
        self._turn += len(leases)
        if bucket and leases:
            bucket.can_consume()
        return leases

    def _accept(self, lease: Lease) -> None:
        services = self._services
        try:
            message = read_message(lease.message, services.app.timezone)
        except Garbage as garbage:
            self._bury(lease, garbage.request, JobError(garbage.code, str(garbage)))
            return
        services.reports.received(message.request)
        wait = min(message.eta, message.expires or message.eta) - time.time() if message.eta else 0
        if wait > 0:
            services.outages.outlast(lambda: services.leases.schedule(lease, wait))
            return
        attempt = Attempt(services, lease, message)
        self._holdings.add(attempt)
        self._threads.submit(self._run, attempt)

    def _run(self, attempt: Attempt) -> None:
        try:
            attempt.run()
        except Exception as error:
            log.exception("job %s: handling it raised", attempt.id)
            failure = JobError("engine_error", f"handling it raised {type(error).__name__}")
            self._bury(attempt.lease, attempt.request, failure)
        finally:
            self._services.leases.abandon(attempt.lease)
            self._holdings.remove(attempt)
            self._has_room.set()

    def _bury(self, lease: Lease, request: Any, error: JobError) -> None:
        """Keep the message in `mlxq:dead`, and tell whoever may be waiting for it."""
        services, job_id = self._services, request and request.id
        log.error("a message on %s goes to mlxq:dead (id %s): %s", lease.queue, job_id, error)
        outbox = Outbox(lease.id)
        if request:
            try:
                outbox = self._fail(
                    lease, request, JobError(error.code, f"the message is dead: {error}")
                )
            except Exception as failure:
                log.error("job %s: its failure could not be stored: %r", job_id, type(failure))
        outlast = services.outages.outlast
        outlast(lambda: services.leases.bury(lease, error.message, job_id, outbox.messages))
        for clean_up in outbox.clean_ups.values():
            outlast(clean_up)

    def _fail(self, lease: Lease, request: Any, error: JobError) -> Outbox:
        services = self._services
        failure = Ending.of(Result.refusal(request.id, services.engine.name, error), lease.id)
        bare = Context(id=request.id, ignore_result=request.ignore_result)
        state = JobState(services.states, bare, lease.id, lambda: services.leases.is_held(lease))
        encoded, ending = state.encode(failure, []), failure
        try:
            services.outages.outlast(lambda: state.end(encoded, failure))
        except Ended as earlier:
            ending = earlier.ending
        except LeaseLost:
            return Outbox(lease.id)
        except Revoked:
            pass
        return services.outages.outlast(
            lambda: follow_ups.collect_for_dead(services.app, request, failure, ending)
        )
