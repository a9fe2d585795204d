"""Limits how many rows are in flight, and takes their results in order."""

import json
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from mlxq.errors import JobError
from mlxq.job import AnyJob
from mlxq.result import Error, Result
from mlxq_bulk.plans.plan import Outcome, Plan
from mlxq_bulk.rows import Row
from mlxq_bulk.running.runner import JobRunner

ROWS = 512
"""This many rows fill several batches, yet take little memory here or in Redis."""
CHARACTERS = 32 << 20


@dataclass
class _SentJob:
    id: str
    key: str
    wait: Callable[[], Result]
    rows: int = 0


@dataclass
class _OpenRow:
    index: int
    row: Row
    jobs: list[AnyJob] = field(default_factory=list)
    sent: list[_SentJob] = field(default_factory=list)
    outcome: Outcome | None = None


class Window:
    def __init__(
        self, plan: Plan, runner: JobRunner, seed: str, rows: int = ROWS, by_cells: bool = True
    ) -> None:
        """A job's id follows from `seed` and its row, so a later run can find it again."""
        self._by_cells = by_cells
        self._plan = plan
        self._runner = runner
        self._seed = seed
        self._rows = rows
        self._in_flight: dict[str, _SentJob] = {}
        self._last_id: list[str] = []

    def outcomes(
        self, rows: Iterable[tuple[int, Row]], is_ready: Callable[[], bool] = lambda: True
    ) -> Iterator[tuple[int, Row, Outcome]]:
        """Yield each row's outcome. Record it before asking for the next, which frees its results.

        While the next row is not ready, as when it is being converted, the open rows go first.
        """
        window: deque[_OpenRow] = deque()
        rows, characters = iter(rows), 0
        while True:
            while len(window) < self._rows and characters <= CHARACTERS:
                if (window and not is_ready()) or (following := next(rows, None)) is None:
                    break
                window.append(self._open(*following))
                characters += following[1].size
            if not window:
                return
            while (outcome := self._advance(window[0])) is None:
                # The first row's new jobs wait behind all the others, unless they need no model.
                # Sending those rows' next rounds as well keeps the batch full.
                for other in () if window[0].jobs[-1].check else list(window)[1:]:
                    self._advance(other)
            first = window.popleft()
            yield first.index, first.row, outcome
            self._release(first.sent)
            characters -= first.row.size

    def revoke(self) -> None:
        self._runner.revoke(list({*self._last_id, *(each.id for each in self._in_flight.values())}))

    def _open(self, index: int, row: Row) -> _OpenRow:
        opened = _OpenRow(index, row)
        try:
            jobs = jobs_of(self._plan, row)
        except JobError as error:
            opened.outcome = Error(code=error.code, message=error.message)
        else:
            self._send(opened, jobs)
        return opened

    def _advance(self, opened: _OpenRow) -> Outcome | None:
        """Wait for a row's jobs. Return its outcome, or None if it has begun another round."""
        if opened.outcome is None:
            results = [each.wait() for each in opened.sent]
            if jobs := self._plan.more_jobs(opened.jobs, results):
                self._send(opened, jobs)
            else:
                opened.outcome = self._plan.outcome(opened.jobs, results)
        return opened.outcome

    def _send(self, opened: _OpenRow, jobs: Sequence[AnyJob]) -> None:
        cells = ascii(opened.row.json) if self._by_cells else ""  # The input may be edited.
        for number, job in enumerate(jobs, start=len(opened.jobs)):
            name = f"{self._seed}:{opened.index}:{number}{cells}"
            job_id = str(uuid.uuid5(uuid.NAMESPACE_OID, name))
            key = json.dumps(vars(job), default=vars) if job.is_greedy else job_id
            if key not in self._in_flight:
                self._last_id = [job_id]  # Ctrl-C may come while the job is being sent.
                self._in_flight[key] = _SentJob(job_id, key, self._runner.submit(job_id, job))
                self._last_id = []
            self._in_flight[key].rows += 1
            opened.jobs.append(job)
            opened.sent.append(self._in_flight[key])

    def _release(self, sent: list[_SentJob]) -> None:
        for each in sent:
            each.rows -= 1
            if not each.rows:
                del self._in_flight[each.key]
                self._runner.release(each.id)


def jobs_of(plan: Plan, row: Row) -> Sequence[AnyJob]:
    """Return a row's jobs. Raises a `JobError` that names the row if it is invalid."""
    try:
        if row.problem:
            raise JobError("invalid_job", row.problem)
        return plan.jobs(row)
    except JobError as error:
        raise JobError(error.code, f"{row.place}: {error.message}") from None
