"""The typed client. async_client.py is its twin."""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Generic, Literal, Self, overload

from mlxq.client_base import WINDOW, BaseClient, Input, M, Schema, T, ids_of, value_of
from mlxq.errors import JobError
from mlxq.events import Entry, Event, Follower
from mlxq.link import Status
from mlxq.outage import is_outage
from mlxq.result import Result


class Handle(Generic[T]):
    """A job that has been sent. `T` is what `get` gives."""

    def __init__(self, client: "Client", job_id: str, schema: Schema = None) -> None:
        self.id = job_id
        self._client = client
        self._schema = schema

    def state(self) -> str:
        """Celery's: PENDING, STARTED, SUCCESS, FAILURE or REVOKED."""
        return (self._client._look(self.id, None))[0].state

    def get(self, timeout: float | None = None) -> T:
        """Raise `JobError` if it failed, `JobRevoked`, or `TimeoutError` while it goes on."""
        status = self._ended(timeout)
        assert status.result
        value: T = value_of(status.result, self._schema, status.state == "SUCCESS")
        return value

    def result(self, timeout: float | None = None) -> Result:
        """Whatever its ending. That of a revoked job has the text so far."""
        result = (self._ended(timeout)).result
        assert result
        return result

    def stream(self, after: str | None = None, timeout: float | None = None) -> Iterator[Event]:
        """From the start, or from the event whose id is `after`."""
        follower = Follower(after)
        for status, entries in self._looks(timeout, follower):
            yield from follower.events(entries, status.result)

    def revoke(self) -> None:
        self._client.revoke(self.id)

    def forget(self) -> None:
        """Free an ended job's result before it expires."""
        self._client._wire.forget(self.id)

    def _ended(self, timeout: float | None) -> Status:
        return next(status for status, _ in self._looks(timeout) if status.result)

    def _looks(
        self, timeout: float | None, follower: Follower | None = None
    ) -> Iterator[tuple[Status, list[Entry]]]:
        """Until it has ended. A Redis that is away is waited for."""
        start = time.monotonic()
        while True:
            try:
                status, entries = self._client._look(self.id, follower.cursor if follower else None)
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
            time.sleep(min(0.005 + waited / 50, 0.05))


class Client(BaseClient):
    """Keyword arguments are a job's fields, and `priority`, `countdown`, `expires`, `time_limit`
    and `show_prompt`.
    """

    @overload
    def submit(
        self, prompt: Input | None = None, *, schema: type[M], **fields: Any
    ) -> Handle[M]: ...
    @overload
    def submit(
        self, prompt: Input | None = None, *, schema: dict[str, Any] | None = None, **fields: Any
    ) -> Handle[Result]: ...
    def submit(
        self, prompt: Input | None = None, *, schema: Schema = None, **fields: Any
    ) -> Handle[Any]:
        order = self._order(prompt, schema, fields)
        self._wire.send(order.id, order.job, **order.options)
        return Handle(self, order.id, schema)

    @overload
    def generate(
        self,
        prompt: Input | None = None,
        *,
        schema: type[M],
        timeout: float | None = None,
        **fields: Any,
    ) -> M: ...
    @overload
    def generate(
        self,
        prompt: Input | None = None,
        *,
        schema: dict[str, Any] | None = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> Result: ...
    def generate(
        self,
        prompt: Input | None = None,
        *,
        schema: Any = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> Any:
        """Submit and wait. If the wait is given up, the job is revoked."""
        handle = self.submit(prompt, schema=schema, **fields)
        with self._revoking([handle]):
            return handle.get(timeout)

    def stream(
        self,
        prompt: Input | None = None,
        *,
        schema: Any = None,
        timeout: float | None = None,
        **fields: Any,
    ) -> Generator[Event, None, None]:
        """Submit and follow. If the loop is left early, the job is revoked."""
        unfinished = [self.submit(prompt, schema=schema, **{**fields, "stream": True})]
        with self._revoking(unfinished):
            for event in unfinished[0].stream(timeout=timeout):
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
    ) -> Iterator[M]: ...
    @overload
    def map(
        self,
        inputs: Iterable[Input],
        *,
        schema: type[M],
        return_exceptions: Literal[True],
        window: int = WINDOW,
        **fields: Any,
    ) -> Iterator[M | JobError]: ...
    @overload
    def map(
        self,
        inputs: Iterable[Input],
        *,
        schema: dict[str, Any] | None = None,
        return_exceptions: Literal[False] = False,
        window: int = WINDOW,
        **fields: Any,
    ) -> Iterator[Result]: ...
    @overload
    def map(
        self,
        inputs: Iterable[Input],
        *,
        schema: dict[str, Any] | None = None,
        return_exceptions: Literal[True],
        window: int = WINDOW,
        **fields: Any,
    ) -> Iterator[Result | JobError]: ...
    def map(
        self,
        inputs: Iterable[Input],
        *,
        schema: Any = None,
        return_exceptions: bool = False,
        window: int = WINDOW,
        **fields: Any,
    ) -> Iterator[Any]:
        """In order, with at most `window` jobs out. Those still out are revoked if it is left."""
        if window < 1 or isinstance(inputs, str):
            raise ValueError("map takes several inputs, and a window of 1 or more")
        out: deque[Handle[Any] | JobError] = deque()
        inputs = iter(inputs)
        with self._revoking(out):
            while True:
                for given in itertools.islice(inputs, window - len(out)):
                    try:
                        out.append(self.submit(given, schema=schema, **fields))
                    except JobError as refusal:
                        out.append(refusal)
                if not out:
                    return
                value: Any = out[0]
                if isinstance(handle := value, Handle):
                    try:
                        value = handle.get()
                    except JobError as failure:
                        value = failure
                    handle.forget()
                out.popleft()
                if isinstance(value, JobError) and not return_exceptions:
                    raise value
                yield value

    @overload
    def job(self, job_id: str, schema: type[M]) -> Handle[M]: ...
    @overload
    def job(self, job_id: str) -> Handle[Result]: ...
    def job(self, job_id: str, schema: Schema = None) -> Handle[Any]:
        return Handle(self, job_id, schema)

    def revoke(self, job: Any) -> None:
        """By id or handle, or a whole chain or chord by Celery's result. No worker need be up."""
        self._wire.revoke(ids_of(job))

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _look(self, job_id: str, cursor: str | None) -> tuple[Status, list[Entry]]:
        return self._wire.follow([(job_id, cursor)])[0]

    @contextlib.contextmanager
    def _revoking(self, handles: Iterable[Any]) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._abandon(handles)
            raise
