"""Limits how many rows are in flight, and takes their results in order."""

import json
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from mlxq.bulk.plan import Outcome, Plan
from mlxq.bulk.rows import Row
from mlxq.bulk.runner import JobRunner
from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.result import Error, Result

ROWS = 512
"""This many rows fill several batches, yet take little memory here or in Redis."""
CHARACTERS = 32 << 20


@dataclass
class _SentJob:
    id: str
    key: str
    wait: Callable[[], Result]
    rows: int = 0


class Window:
    def __init__(self, plan: Plan, runner: JobRunner, seed: str, rows: int = ROWS) -> None:
        """A job's id follows from `seed` and its row, so a later run can find it again."""
        self._plan = plan
        self._runner = runner
        self._seed = seed
        self._rows = rows
        self._in_flight: dict[str, _SentJob] = {}
        self._last_id: list[str] = []

    def outcomes(self, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row, Outcome]]:
        """Yield each row's outcome.

        Record it before asking for the next, which frees its results.
        """
        window: deque[tuple[int, Row, list[_SentJob] | Error]] = deque()
        rows, characters = iter(rows), 0
        while True:
            while len(window) < self._rows and characters <= CHARACTERS:
                if (following := next(rows, None)) is None:
                    break
                window.append((*following, self._send(*following)))
                characters += len(following[1].json)
            if not window:
                return
            index, row, sent = window.popleft()
            yield index, row, sent if isinstance(sent, Error) else [each.wait() for each in sent]
            self._release([] if isinstance(sent, Error) else sent)
            characters -= len(row.json)

    def revoke(self) -> None:
        self._runner.revoke(list({*self._last_id, *(each.id for each in self._in_flight.values())}))

    def _send(self, index: int, row: Row) -> list[_SentJob] | Error:
        try:
            jobs = jobs_of(self._plan, row)
        except JobError as error:
            return Error(code=error.code, message=error.message)
        sent = []
        for number, job in enumerate(jobs):
            job_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self._seed}:{index}:{number}"))
            key = json.dumps(vars(job), default=vars) if job.is_greedy else job_id
            if key not in self._in_flight:
                self._last_id = [job_id]  # Ctrl-C may come while the job is being sent.
                self._in_flight[key] = _SentJob(job_id, key, self._runner.submit(job_id, job))
                self._last_id = []
            self._in_flight[key].rows += 1
            sent.append(self._in_flight[key])
        return sent

    def _release(self, sent: list[_SentJob]) -> None:
        for each in sent:
            each.rows -= 1
            if not each.rows:
                del self._in_flight[each.key]
                self._runner.release(each.id)


def jobs_of(plan: Plan, row: Row) -> list[Job]:
    """Return a row's jobs. Raises a `JobError` that names the row if it is invalid."""
    try:
        if row.problem:
            raise JobError("invalid_job", row.problem)
        return plan.jobs(row)
    except JobError as error:
        raise JobError(error.code, f"{row.place}: {error.message}") from None
