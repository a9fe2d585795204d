"""Runs the rounds of jobs that one input may take, for the client, a bulk run and a batch.

An input's rounds are a generator, which yields the jobs of a round and is sent their results.
"""

import contextlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Sequence
from typing import Any, Generic, TypeVar, cast

from pydantic import ValidationError

from mlxq.job import AnyJob, Job
from mlxq.long import rounds as long_texts
from mlxq.result import Result
from mlxq.validators import asking_again

T = TypeVar("T")
Rounds = Generator[Sequence[AnyJob], list[Result], T]


def rounds_of(job: Job, retries: int, refusal: Callable[[Result], object]) -> Rounds[list[Result]]:
    """Run a job, in parts if its text is too long. Return a result for each try.

    The model is asked again, up to `retries` times, while `refusal` returns a `ValidationError`.
    """
    results = yield [job]
    if results[0].parts:
        jobs = [job]
        while more := long_texts.more_jobs(jobs, results):
            results = results + (yield more)
            jobs += more
        return [long_texts.whole_result(jobs, results)]
    while len(results) <= retries and isinstance(error := refusal(results[-1]), ValidationError):
        job = asking_again(job, results[-1], error)
        results = results + (yield [job])
        results[-1] = results[-1].model_copy(update={"retries": job.refused})
    return results


class Work(Generic[T]):
    """One input on its way through its rounds."""

    value: T
    """What its rounds returned. It is set once `jobs` is empty."""

    def __init__(self, rounds: Rounds[T]) -> None:
        self.rounds = rounds
        self.jobs: Sequence[AnyJob] = ()
        """The jobs of the round that is in flight."""


W = TypeVar("W", bound=Work[Any])


class Driver(ABC, Generic[W]):
    """Keeps a window of inputs in flight. A subclass says how jobs are sent and waited for."""

    def __init__(self, window: int) -> None:
        self.window = window
        self.open: deque[W] = deque()

    async def run(self, works: Iterable[W | None]) -> AsyncGenerator[W, None]:
        """Yield each work once it has its value, in the order given.

        While some work is open, `works` may give None to say that its next one is not ready.
        """
        works = iter(works)
        while True:
            while (not self.open or self._has_room()) and (work := next(works, None)):
                self.open.append(work)
                await self._advance(work)
            if not self.open:
                return
            while (first := self.open[0]).jobs:
                await self._advance(first)
                # Its new jobs wait behind all the others, unless they need no model. Sending the
                # others' next rounds as well keeps the batch full.
                if first.jobs and not first.jobs[-1].check:
                    for other in list(self.open)[1:]:
                        if other.jobs:
                            await self._advance(other)
            yield self.open.popleft()

    async def _advance(self, work: W) -> None:
        results = await self._wait(work) if work.jobs else None
        try:
            work.jobs = work.rounds.send(results)  # type: ignore[arg-type]
        except StopIteration as ended:
            work.jobs, work.value = (), ended.value
        else:
            await self._send(work)

    def _has_room(self) -> bool:
        return len(self.open) < self.window

    @abstractmethod
    async def _send(self, work: W) -> None:
        """Send `work.jobs`."""

    @abstractmethod
    async def _wait(self, work: W) -> list[Result]:
        """Return the results of `work.jobs`."""


def run_blocking(call: Awaitable[T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        next(call.__await__())
    except StopIteration as done:
        return cast(T, done.value)
    raise AssertionError("a coroutine that should block has suspended")


def iterate_blocking(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        with contextlib.suppress(StopAsyncIteration):
            while True:
                yield run_blocking(anext(items))
    finally:
        run_blocking(items.aclose())
