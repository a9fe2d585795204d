"""Drives rows through a runner, with a bounded number of them in flight."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from mlxq.result import Result
from mlxq.rounds import Driver, Work, iterate_blocking
from mlxq_bulk.answer import Answer
from mlxq_bulk.plans.plan import Task
from mlxq_bulk.runner import JobRunner

ROWS = 512
"""This many rows fill several batches, yet take little memory here or in Redis."""
CHARACTERS = 32 << 20

T = TypeVar("T")


@dataclass(slots=True)
class _SentJob:
    id: str
    key: Hashable
    wait: Callable[[], Result]
    result: Result | None = None
    rows: int = 0


class RowWork(Work[Answer], Generic[T]):
    def __init__(self, task: Task, size: int, job_id: Callable[[int], str], owner: T) -> None:
        """`job_id` gives the id of the row's nth job, by which a later run can find that again."""
        super().__init__(task.rounds)
        self.subject = task.subject if task.is_greedy else None
        self.size, self.job_id, self.owner = size, job_id, owner
        self.sent: list[_SentJob] = []


class Window(Driver[RowWork[T]]):
    """Identical greedy rows that are in flight together share their jobs."""

    def __init__(
        self, runner: JobRunner, rows: int = ROWS, before_waiting: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__(rows)
        self._runner, self._before_waiting = runner, before_waiting
        self._in_flight: dict[Hashable, _SentJob] = {}
        self._last_id: list[str] = []
        self._held = self._characters = 0

    def finished(self, works: Iterable[RowWork[T] | None]) -> Iterator[RowWork[T]]:
        """Yield the rows in order. Each stays in the window until it is released."""
        return iterate_blocking(self.run(self._counted(works)))

    def release(self, work: RowWork[T]) -> None:
        """Free a row's results. Record its answer first."""
        self._held, self._characters = self._held - 1, self._characters - work.size
        for each in work.sent:
            each.rows -= 1
            if not each.rows:
                del self._in_flight[each.key]
                self._runner.release(each.id)

    def revoke(self) -> None:
        self._runner.revoke(list({*self._last_id, *(each.id for each in self._in_flight.values())}))

    def _counted(self, works: Iterable[RowWork[T] | None]) -> Iterator[RowWork[T] | None]:
        for work in works:
            if work:
                self._held, self._characters = self._held + 1, self._characters + work.size
            yield work

    def _has_room(self) -> bool:
        return self._held < self.window and self._characters <= CHARACTERS

    async def _send(self, work: RowWork[T]) -> None:
        for number, job in enumerate(work.jobs, start=len(work.sent)):
            job_id = work.job_id(number)
            key = job_id if work.subject is None else (work.subject, number)
            if (sent := self._in_flight.get(key)) is None:
                self._last_id = [job_id]  # Ctrl-C may come while the job is being sent.
                sent = self._in_flight[key] = _SentJob(
                    job_id, key, self._runner.submit(job_id, job)
                )
                self._last_id = []
            sent.rows += 1
            work.sent.append(sent)

    async def _wait(self, work: RowWork[T]) -> list[Result]:
        results = []
        for sent in work.sent[-len(work.jobs) :]:
            if sent.result is None:
                if not self._runner.is_done(sent.id):
                    self._before_waiting()
                sent.result = sent.wait()
            results.append(sent.result)
        return results
