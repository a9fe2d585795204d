"""client.py's twin for asyncio. Redis is called on threads, once for all the jobs awaited."""

import asyncio
import contextlib
import itertools
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, Generic, Literal, Self, overload

from mlxq.client_base import WINDOW, BaseClient, Input, M, Schema, T, ids_of, value_of
from mlxq.errors import JobError
from mlxq.events import Entry, Event, Follower
from mlxq.link import Status
from mlxq.outage import is_outage
from mlxq.result import Result

POLL_SECONDS = 0.005

_Ask = tuple[tuple[str, str | None], asyncio.Future[tuple[Status, list[Entry]]]]


class AsyncHandle(Generic[T]):
    """A job that has been sent. `T` is what `get` gives."""

    def __init__(self, client: "AsyncClient", job_id: str, schema: Schema = None) -> None:
        self.id = job_id
        self._client = client
        self._schema = schema

    async def state(self) -> str:
        """Celery's: PENDING, STARTED, SUCCESS, FAILURE or REVOKED."""
        return (await self._client._look(self.id, None))[0].state

    async def get(self, timeout: float | None = None) -> T:
        """Raise `JobError` if it failed, `JobRevoked`, or `TimeoutError` while it goes on."""
        status = await self._ended(timeout)
        assert status.result
        value: T = value_of(status.result, self._schema, status.state == "SUCCESS")
        return value

    async def result(self, timeout: float | None = None) -> Result:
        """Whatever its ending. That of a revoked job has the text so far."""
        result = (await self._ended(timeout)).result
        assert result
        return result

    async def stream(
        self, after: str | None = None, timeout: float | None = None
    ) -> AsyncIterator[Event]:
        """From the start, or from the event whose id is `after`."""
        follower = Follower(after)
        async for status, entries in self._looks(timeout, follower):
            for event in follower.events(entries, status.result):
                yield event

    async def revoke(self) -> None:
        await self._client.revoke(self.id)

    async def forget(self) -> None:
        """Free an ended job's result before it expires."""
        await self._client._call(lambda: self._client._wire.forget(self.id))

    async def _ended(self, timeout: float | None) -> Status:
        return [status async for status, _ in self._looks(timeout) if status.result][0]  # noqa: RUF015

    async def _looks(
        self, timeout: float | None, follower: Follower | None = None
    ) -> AsyncIterator[tuple[Status, list[Entry]]]:
        """Until it has ended. A Redis that is away is waited for."""
        start = time.monotonic()
        while True:
            try:
                # A Redis that is frozen answers nothing for a long time.
                left = None if timeout is None else max(1, start + timeout - time.monotonic())
                look = self._client._look(self.id, follower.cursor if follower else None)
                status, entries = await asyncio.wait_for(look, left)
            except TimeoutError:
                pass
            except Exception as error:
                if not is_outage(error):
                    raise
            else:
                yield status, entries
                if status.result:
                    return
            waited = time.monotonic() - start
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"job {self.id} has not ended after {timeout} s")


class AsyncClient(BaseClient):
    """Keyword arguments are a job's fields, and `priority`, `countdown`, `expires`, `time_limit`
    and `show_prompt`.
    """

    @overload
    async def submit(
        self, prompt: Input | None = None, *, schema: type[M], **fields: Any
    ) -> AsyncHandle[M]: ...
    @overload
    async def submit(
        self, prompt: Input | None = None, *, schema: dict[str, Any] | None = None, **fields: Any
    ) -> AsyncHandle[Result]: ...
    async def submit(
        self, prompt: Input | None = None, *, schema: Schema = None, **fields: Any
    ) -> AsyncHandle[Any]:
        order = self._order(prompt, schema, fields)
        sending = self._threads.submit(self._wire.send, order.id, order.job, **order.options)
        try:
            await asyncio.wrap_future(sending)
        except asyncio.CancelledError:  # It may be on its way, and nobody would have its id.
            self._threads.submit(self._wire.revoke, [order.id])
            raise
        return AsyncHandle(self, order.id, schema)

    @overload
    async def generate(
        self,
        prompt: Input | None = None,
        *,
        schema: type[M],
        timeout: float | None = None,
        **fields: Any,
    ) -> M: ...
    @overload
    async def generate(
        self,
        prompt: Input | None = None,
        *,
        schema: dict[str, Any] | None = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> Result: ...
    async def generate(
        self,
        prompt: Input | None = None,
        *,
        schema: Any = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> Any:
        """Submit and wait. If the wait is given up, the job is revoked."""
        handle = await self.submit(prompt, schema=schema, **fields)
        with self._revoking([handle]):
            return await handle.get(timeout)

    async def stream(
        self,
        prompt: Input | None = None,
        *,
        schema: Any = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> AsyncGenerator[Event, None]:
        """Submit and follow. If the loop is left early, the job is revoked."""
        unfinished = [await self.submit(prompt, schema=schema, **{**fields, "stream": True})]
        with self._revoking(unfinished):
            async for event in unfinished[0].stream(timeout=timeout):
                if event.result:
                    unfinished.clear()
                yield event

    @overload
    def map(
        self,
        inputs: Iterable[Input],
        *,
        schema: type[M],
        return_exceptions: Literal[False] = False,
        window: int = WINDOW,
        **fields: Any,
    ) -> AsyncIterator[M]: ...
    @overload
    def map(
        self,
        inputs: Iterable[Input],
        *,
        schema: type[M],
        return_exceptions: Literal[True],
        window: int = WINDOW,
        **fields: Any,
    ) -> AsyncIterator[M | JobError]: ...
    @overload
    def map(
        self,
        inputs: Iterable[Input],
        *,
        schema: dict[str, Any] | None = None,
        return_exceptions: Literal[False] = False,
        window: int = WINDOW,
        **fields: Any,
    ) -> AsyncIterator[Result]: ...
    @overload
    def map(
        self,
        inputs: Iterable[Input],
        *,
        schema: dict[str, Any] | None = None,
        return_exceptions: Literal[True],
        window: int = WINDOW,
        **fields: Any,
    ) -> AsyncIterator[Result | JobError]: ...
    async def map(
        self,
        inputs: Iterable[Input],
        *,
        schema: Any = None,
        return_exceptions: bool = False,
        window: int = WINDOW,
        **fields: Any,
    ) -> AsyncIterator[Any]:
        """In order, with at most `window` jobs out. Those still out are revoked if it is left."""
        if window < 1 or isinstance(inputs, str):
            raise ValueError("map takes several inputs, and a window of 1 or more")
        out: deque[AsyncHandle[Any] | JobError] = deque()
        inputs = iter(inputs)
        with self._revoking(out):
            while True:
                for given in itertools.islice(inputs, window - len(out)):
                    try:
                        out.append(await self.submit(given, schema=schema, **fields))
                    except JobError as refusal:
                        out.append(refusal)
                if not out:
                    return
                value: Any = out[0]
                if isinstance(handle := value, AsyncHandle):
                    try:
                        value = await handle.get()
                    except JobError as failure:
                        value = failure
                    await handle.forget()
                out.popleft()
                if isinstance(value, JobError) and not return_exceptions:
                    raise value
                yield value

    @overload
    def job(self, job_id: str, schema: type[M]) -> AsyncHandle[M]: ...
    @overload
    def job(self, job_id: str) -> AsyncHandle[Result]: ...
    def job(self, job_id: str, schema: Schema = None) -> AsyncHandle[Any]:
        return AsyncHandle(self, job_id, schema)

    async def revoke(self, job: Any) -> None:
        """By id or handle, or a whole chain or chord by Celery's result. No worker need be up."""
        await asyncio.shield(self._call(lambda: self._wire.revoke(ids_of(job))))

    async def close(self) -> None:
        """A loop that was left is closed only later, so its jobs are revoked here."""
        while self._guarded:
            self._threads.submit(self._abandon, list(self._guarded.popitem()[1]))
        await asyncio.to_thread(self._threads.shutdown)
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(4, "mlxq-client")

    @cached_property
    def _guarded(self) -> dict[int, Iterable[Any]]:
        return {}

    @cached_property
    def _polls(self) -> dict[asyncio.AbstractEventLoop, tuple[list[_Ask], asyncio.Task[None]]]:
        return {}

    async def _call(self, call: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(call))

    async def _look(self, job_id: str, cursor: str | None) -> tuple[Status, list[Entry]]:
        loop = asyncio.get_running_loop()
        if loop not in self._polls:
            self._polls[loop] = [], loop.create_task(self._poll(loop))
        future: asyncio.Future[tuple[Status, list[Entry]]] = loop.create_future()
        self._polls[loop][0].append(((job_id, cursor), future))
        return await future

    async def _poll(self, loop: asyncio.AbstractEventLoop) -> None:
        asks, pause = self._polls[loop][0], 0.0
        try:
            while True:
                await asyncio.sleep(pause)
                if not asks:
                    return
                batch, asks[:], start = list(asks), [], time.monotonic()
                replies: list[Any]
                try:
                    replies = await self._call(
                        partial(self._wire.follow, [ask for ask, _ in batch])
                    )
                    pause = min(max(POLL_SECONDS, 3 * (time.monotonic() - start)), 0.1)
                except Exception as error:
                    replies, pause = [error] * len(batch), 0.25
                for (_, future), reply in zip(batch, replies, strict=True):
                    if future.done():
                        continue
                    if isinstance(reply, Exception):
                        future.set_exception(reply)
                    else:
                        future.set_result(reply)
        finally:
            del self._polls[loop]

    @contextlib.contextmanager
    def _revoking(self, handles: Iterable[Any]) -> Iterator[None]:
        self._guarded[id(handles)] = handles
        try:
            yield
        except BaseException:
            if id(handles) in self._guarded:  # Else closing the client has revoked them.
                self._threads.submit(self._abandon, list(handles))
            raise
        finally:
            self._guarded.pop(id(handles), None)
