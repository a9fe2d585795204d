"""All that a client does, written once as coroutines.

`AsyncClient` awaits them on its loop. `Client` gives them a waiter that never suspends, so it can
run each to its end with no loop.
"""

import asyncio
import contextlib
import itertools
import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from mlxq.client.submission import Input, Schema, ids_of, submission_of, take_retries, value_of
from mlxq.client.waiting import ClientStore, Waiter
from mlxq.errors import JobError
from mlxq.events import Event, Follower
from mlxq.job import Job
from mlxq.result import Result
from mlxq.store.retry import ignoring_outages, retry_on_outage
from mlxq.store.store import Progress
from mlxq.validators import asking_again

log = logging.getLogger(__name__)

REVOKE_SECONDS = 600
"""How long the revoke of an abandoned job waits for Redis."""

Fields = dict[str, Any]


@dataclass
class _Question:
    """One input of `generate` or `map`. It takes another job each time that its class refuses."""

    retries: int
    jobs: list[Job] = field(default_factory=list)
    options: Fields = field(default_factory=dict)
    job_id: str | None = None
    """The job that is in flight. Once there is none, `value` is the answer or a `JobError`."""
    value: Any = None


class Core:
    def __init__(
        self, store: ClientStore, waiter: Waiter, defaults: Fields, owns_app: bool
    ) -> None:
        self.store = store
        self.defaults = defaults
        self._waiter = waiter
        self._owns_app = owns_app
        self._awaited: dict[int, Collection[str | _Question]] = {}

    async def submit(self, given: Input | None, schema: Schema, fields: Fields) -> str:
        return await self._send(*submission_of(given, schema, fields, self.defaults))

    async def _send(self, job: Job, options: Fields) -> str:
        job_id = str(uuid.uuid4())
        try:
            await self._waiter.call(lambda: self.store.send(job_id, job, **options))
        except (asyncio.CancelledError, KeyboardInterrupt):
            self._abandon([job_id])  # The job may be on its way, and nobody would have its id.
            raise
        return job_id

    async def state(self, job_id: str) -> str:
        return (await self._waiter.poll((job_id, None)))[0].state

    async def wait(self, job_id: str, timeout: float | None) -> tuple[Result, bool]:
        """Return the job's result once it has ended, and whether its state is SUCCESS."""
        (status,) = [status async for status, _ in self._polls(job_id, timeout) if status.result]
        assert status.result
        return status.result, status.state == "SUCCESS"

    async def get(self, job_id: str, schema: Schema, timeout: float | None = None) -> Any:
        result, has_succeeded = await self.wait(job_id, timeout)
        return value_of(result, schema, has_succeeded)

    async def follow(
        self, job_id: str, after: str | None, timeout: float | None
    ) -> AsyncGenerator[Event, None]:
        follower = Follower(after)
        async for status, entries in self._polls(job_id, timeout, follower):
            for event in follower.events(entries, status.result):
                yield event

    async def generate(
        self, given: Input | None, schema: Schema, timeout: float | None, fields: Fields
    ) -> Any:
        deadline = None if timeout is None else time.monotonic() + timeout
        question = await self._ask(
            given, schema, fields, take_retries(schema, fields, self.defaults)
        )
        with self._revoking_if_left([question]):
            while question.job_id:
                await self._advance(question, schema, timeout)
                timeout = deadline and round(max(0, deadline - time.monotonic()), 3)
        if isinstance(question.value, JobError):
            raise question.value
        return question.value

    async def stream(
        self, given: Input | None, schema: Schema, timeout: float | None, fields: Fields
    ) -> AsyncGenerator[Event, None]:
        unfinished = [await self.submit(given, schema, {**fields, "stream": True})]
        with self._revoking_if_left(unfinished):
            async for event in self.follow(unfinished[0], None, timeout):
                if event.result:
                    unfinished.clear()
                yield event

    async def map(
        self,
        inputs: Iterable[Input],
        schema: Schema,
        yields_errors: bool,
        window: int,
        fields: Fields,
    ) -> AsyncGenerator[Any, None]:
        if window < 1 or isinstance(inputs, str):
            raise ValueError("map takes several inputs, and a window of 1 or more")
        in_flight: deque[_Question] = deque()
        retries = take_retries(schema, fields, self.defaults)
        inputs = iter(inputs)
        with self._revoking_if_left(in_flight):
            while True:
                for given in itertools.islice(inputs, window - len(in_flight)):
                    in_flight.append(await self._ask(given, schema, fields, retries))
                if not in_flight:
                    return
                while in_flight[0].job_id:
                    await self.forget(await self._advance(in_flight[0], schema))
                    # A second try waits behind all the others, so theirs are sent as well.
                    for other in list(in_flight)[1:] if in_flight[0].job_id else ():
                        if other.job_id:
                            await self.forget(await self._advance(other, schema))
                value = in_flight.popleft().value
                if isinstance(value, JobError) and not yields_errors:
                    raise value
                yield value

    async def revoke(self, job: Any) -> None:
        await self._waiter.call(lambda: self.store.revoke(ids_of(job)))

    async def forget(self, job_id: str) -> None:
        await self._waiter.call(lambda: self.store.forget(job_id))

    def abandon_awaited(self) -> None:
        """Revoke the jobs of the loops that have been left, but that Python has not closed yet."""
        while self._awaited:
            self._abandon(self._awaited.popitem()[1])

    async def close(self) -> None:
        await self._waiter.close(self.store.app.close if self._owns_app else lambda: None)

    async def _ask(
        self, given: Input | None, schema: Schema, fields: Fields, retries: int
    ) -> _Question:
        try:
            job, options = submission_of(given, schema, fields, self.defaults)
            return _Question(retries, [job], options, await self._send(job, options))
        except JobError as refusal:
            return _Question(retries, value=refusal)

    async def _advance(
        self, question: _Question, schema: Schema, timeout: float | None = None
    ) -> str:
        """Wait for a question's job, and then settle it or ask again. Return the ended job's id."""
        ended = question.job_id
        assert ended
        result, has_succeeded = await self.wait(ended, timeout)
        first, question.job_id = question.jobs[0], None
        if first.cite and len(question.jobs) > 1 and not result.error:
            from mlxq.values.citations import citations_of

            # The worker has looked in the last message, which is ours.
            result.citations = citations_of(result.parsed, first.source_text, first.locale)
        try:
            question.value = value_of(result, schema, has_succeeded)
        except JobError as failure:
            question.value, cause = failure, failure.__cause__
            if isinstance(cause, ValidationError) and len(question.jobs) <= question.retries:
                question.jobs.append(job := asking_again(question.jobs[-1], result, cause))
                question.job_id = await self._send(job, question.options | {"countdown": None})
        return ended

    async def _polls(
        self, job_id: str, timeout: float | None, follower: Follower | None = None
    ) -> AsyncIterator[Progress]:
        """Yield a job's progress until it has ended. A Redis that is away is waited for."""
        start, waited = time.monotonic(), 0.0
        while True:
            progress, limit = None, None if timeout is None else max(1, timeout - waited)
            with ignoring_outages(), contextlib.suppress(TimeoutError):
                cursor = job_id, follower.cursor if follower else None
                progress = await self._waiter.poll(cursor, waited, limit)
            if progress:
                yield progress
                if progress[0].result:
                    return
            waited = time.monotonic() - start
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"job {job_id} has not ended after {timeout} s")

    @contextlib.contextmanager
    def _revoking_if_left(self, jobs: Collection[str | _Question]) -> Iterator[None]:
        self._awaited[id(jobs)] = jobs
        try:
            yield
        except BaseException:
            self._abandon(self._awaited.get(id(jobs), ()))
            raise
        finally:
            self._awaited.pop(id(jobs), None)

    def _abandon(self, jobs: Iterable[str | _Question]) -> None:
        """Revoke the jobs that nobody waits for any more. This never raises over the real cause."""
        job_ids = (job if isinstance(job, str) else job.job_id for job in jobs)
        cursors: list[Any] = [(job_id, None) for job_id in job_ids if job_id]

        def revoke() -> None:
            polled = zip(cursors, self.store.poll(cursors), strict=True)
            if unfinished := [job_id for (job_id, _), (status, _) in polled if not status.result]:
                self.store.revoke(unfinished)

        def insist() -> None:
            try:
                retry_on_outage(revoke, REVOKE_SECONDS)
            except Exception as error:
                log.warning("%d job(s) could not be revoked, and run on: %s", len(cursors), error)

        def try_once() -> None:
            try:
                revoke()
            except Exception:  # Further tries must not keep the program from exiting.
                threading.Thread(target=insist, daemon=True).start()

        if cursors:
            self._waiter.detach(try_once)
