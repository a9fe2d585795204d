"""One delivery of a job, on a thread of its own: run it, end it, and send what follows."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from celery import Celery, states
from pydantic import Field, TypeAdapter, ValidationError

from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.names import TASK, queue_of
from mlxq.outage import Outages
from mlxq.result import Result
from mlxq_worker.consumer import follow_ups
from mlxq_worker.consumer.endings import Ending
from mlxq_worker.consumer.gate import Gate
from mlxq_worker.consumer.inputs import read_input, with_input
from mlxq_worker.consumer.leases import Lease, Leases
from mlxq_worker.consumer.message import MAX_BYTES, Message
from mlxq_worker.consumer.reports import Reports
from mlxq_worker.consumer.states import Company, Ended, JobState, LeaseLost, Revoked, States
from mlxq_worker.consumer.stream import Stream
from mlxq_worker.engine.output.feed import Feed
from mlxq_worker.engine.stops import EngineDied, HandedBack, Reason

if TYPE_CHECKING:
    from mlxq_worker.engine.engine import Engine

log = logging.getLogger(__name__)

CRASHES_TO_SUSPECT = 2
"""One vanished attempt is most often a kill or a sleep, and a batch run one by one is slow."""
CRASHES_TO_FAIL = 2
"""Of those while it ran alone."""

_NUMBER: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, allow_inf_nan=False)])


@dataclass(frozen=True)
class Services:
    app: Celery
    engine: "Engine"
    leases: Leases
    states: States
    outages: Outages
    reports: Reports
    gate: Gate


class _ForAnother(Exception):
    """Its argument is the name of the worker that the job asks for."""


class Attempt:
    name = TASK  # Celery's `worker.state` reads `id`, `name` and `info`.

    def __init__(self, services: Services, lease: Lease, message: Message) -> None:
        self._services = services
        self._engine = services.engine
        self._outlast = services.outages.outlast
        self._message = message
        self._delivery = message.first_lease or lease.id
        self._taken_at = time.time()
        self._stop: Reason | None = None
        self._is_submitted = False
        self.lease = lease
        self.request = message.request
        self.id: str = self.request.id
        self.state = JobState(
            services.states, self.request, lease.id, lambda: services.leases.is_held(lease)
        )
        streams = self.request.kwargs.get("stream") is True
        self._stream = (
            Stream(services.states.records, services.outages, self.id) if streams else None
        )

    def stop(self, reason: Reason) -> None:
        """From any thread, at any time."""
        if self._stop != "revoked":
            self._stop = reason
        if self._is_submitted:
            self._engine.stop(self.id, reason)

    def turn_back(self) -> None:
        """Hand the job back, unless the engine has it."""
        self._stop = self._stop or "shutdown"

    def run(self) -> None:
        leases = self._services.leases
        try:
            ending = self._reach_ending()
        except Ended as earlier:
            ending = earlier.ending
        except _ForAnother as other:
            queue = queue_of(other.args[0])
            self._release(lambda: leases.forward(self.lease, queue))
            return
        except (HandedBack, LeaseLost) as reason:
            log.info(
                "job %s goes back to the queue: %s", self.id, str(reason) or "its lease ran out"
            )
            self._release(lambda: leases.hand_back(self.lease), isinstance(reason, EngineDied))
            return
        if self._stream:
            self._stream.end(ending.state)
        if ending.delivery != self._delivery:
            self._outlast(lambda: leases.acknowledge(self.lease))
            return
        app, request = self._services.app, self.request
        outbox = self._outlast(lambda: follow_ups.collect(app, request, ending, self._delivery))
        if self._outlast(lambda: leases.acknowledge(self.lease, outbox.messages)):
            for clean_up in outbox.clean_ups.values():
                self._outlast(clean_up)

    def info(self, safe: bool = False) -> dict[str, Any]:
        request = self.request
        return {
            "id": self.id,
            "name": TASK,
            "type": TASK,
            "args": request.get("argsrepr") if safe else request.args,
            "kwargs": request.get("kwargsrepr") if safe else request.kwargs,
            "hostname": self._services.reports.hostname,
            "time_start": self._taken_at,
            "acknowledged": False,
            "delivery_info": request.delivery_info,
            "worker_pid": self._services.reports.pid,
        }

    def _release(self, release: Callable[[], None], is_suspect: bool = False) -> None:
        self._outlast(lambda: self.state.withdraw(is_suspect))
        self._outlast(release)

    def _reach_ending(self) -> Ending:
        company: Company = "batch"
        while True:
            with self._services.gate.entered(self.id, company == "alone", lambda: self._stop):
                try:
                    crashes = self._start(company)
                except Revoked:
                    return self._end(self._blank("revoked"))
                if crashes.count("alone") >= CRASHES_TO_FAIL:
                    message = (
                        f"the worker died or hung {len(crashes)} times while it had this job, "
                        f"{CRASHES_TO_FAIL} of them with no other"
                    )
                    return self._end(self._refusal(JobError("worker_crashed", message)))
                if company == "alone" or len(crashes) < CRASHES_TO_SUSPECT:
                    return self._end(self._result())
                self._outlast(lambda: self.state.withdraw(is_suspect=False))
            log.warning("job %s runs alone: %d workers vanished with it", self.id, len(crashes))
            company = "alone"

    def _start(self, company: Company) -> list[Company]:
        if self._stop == "revoked" or self._is_expired():
            raise Revoked
        if self._stop:
            raise HandedBack("the worker is shutting down")
        reports = self._services.reports
        crashes = self._outlast(lambda: self.state.start(reports.hostname, company))
        reports.started(self.id)
        return crashes

    def _result(self) -> Result:
        skipped = 0
        try:
            if (size := self._message.size) > MAX_BYTES:
                message = f"the job is {size / 2**20:.1f} MiB; the limit is {MAX_BYTES >> 20} MiB"
                raise JobError("too_large", message)
            inputs = [read_input(arg) for arg in self.request.args]
            skipped = sum(item.skipped for item in inputs)
            result = self._generate(Job.parse(with_input(self.request.kwargs, inputs)))
        except JobError as error:
            result = self._refusal(error)
        result.skipped_inputs = skipped
        return result

    def _generate(self, job: Job) -> Result:
        if job.model not in (None, self._engine.name):
            known = self._outlast(self._services.states.records.known_names)
            if job.model in known:
                raise _ForAnother(job.model)
            message = f"model: no worker is named {job.model!r}; the names are {', '.join(known)}"
            raise JobError("wrong_model", message)
        task = self._services.app.tasks[TASK]
        hard, soft = self.request.timelimit or (None, None)
        limits = (
            _number("time_limit", hard or task.time_limit),
            _number("soft_time_limit", soft or task.soft_time_limit),
        )
        priority = int(_number("priority", self.request.delivery_info["priority"]))
        time_limit = min(filter(None, limits), default=None)
        self._is_submitted = True  # Before the stop is read, as `stop` does the reverse.
        try:
            if self._stop:
                self._engine.stop(self.id, self._stop)
            expires = self._message.expires
            feed = Feed() if self._stream else None
            future = self._engine.submit(self.id, job, priority, time_limit, expires, feed)
            if self._stream and feed:
                future.add_done_callback(feed.close)
                self._stream.start()
                for so_far in feed:
                    self._stream.update(*so_far)
                if (result := future.result()).ran_to_its_end:
                    self._stream.update(result.reasoning or "", result.text)
            return future.result()
        finally:
            self._is_submitted = False

    def _end(self, result: Result) -> Ending:
        """A revoke beats any ending that is not stored yet."""
        result.metadata = self.request.kwargs.get("metadata")
        if result.finish_reason != "revoked" and self._stop != "revoked":
            returns_errors = self.request.kwargs.get("on_error") == "return"
            try:
                return self._store(Ending.of(result, self._delivery, returns_errors), result)
            except Revoked:
                self._stop = "revoked"
        why = "expired" if self._stop != "revoked" and self._is_expired() else "revoked"
        return self._store(Ending.revoked(result, self._delivery, why), result)

    def _store(self, ending: Ending, result: Result) -> Ending:
        children = follow_ups.name_children(self.request, self._delivery)
        encoded = self.state.encode(ending, children if ending.state == states.SUCCESS else [])
        self._outlast(lambda: self.state.end(encoded, ending))
        self._services.reports.ended(result, ending)
        return ending

    def _blank(self, reason: str) -> Result:
        return Result(id=self.id, model=self._engine.name, finish_reason=reason)

    def _refusal(self, error: JobError) -> Result:
        return Result.refusal(self.id, self._engine.name, error)

    def _is_expired(self) -> bool:
        return self._message.expires is not None and time.time() > self._message.expires


def _number(option: str, value: Any) -> float:
    """Celery passes its options on unchecked, and one read from a setting is often a string."""
    try:
        return _NUMBER.validate_python(value or 0)
    except ValidationError:
        raise JobError("invalid_job", f"{option} must be a number, 0 or more") from None
