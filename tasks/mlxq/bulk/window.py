"""Keeping a bounded number of rows out, and taking their results in order."""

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
"""Several batches' worth, yet little memory here or in Redis."""
CHARACTERS = 32 << 20


@dataclass
class _InFlight:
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
        self._in_flight: dict[str, _InFlight] = {}
        self._last_id: list[str] = []

    def outcomes(self, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row, Outcome]]:
        """A row's results are let go when the next is asked for, so write it down first."""
        window: deque[tuple[int, Row, list[_InFlight] | Error]] = deque()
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
            yield index, row, sent if isinstance(sent, Error) else [out.wait() for out in sent]
            self._release([] if isinstance(sent, Error) else sent)
            characters -= len(row.json)

    def revoke(self) -> None:
        self._runner.revoke(list({*self._last_id, *(out.id for out in self._in_flight.values())}))

    def _send(self, index: int, row: Row) -> list[_InFlight] | Error:
        try:
            jobs = jobs_of(self._plan, row)
        except JobError as error:
            return Error(code=error.code, message=error.message)
        sent = []
        for number, job in enumerate(jobs):
            job_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self._seed}:{index}:{number}"))
            key = json.dumps(vars(job), default=vars) if job.is_greedy else job_id
            if key not in self._in_flight:
                self._last_id = [job_id]  # Ctrl-C may come while it is being sent.
                self._in_flight[key] = _InFlight(job_id, key, self._runner.submit(job_id, job))
                self._last_id = []
            self._in_flight[key].rows += 1
            sent.append(self._in_flight[key])
        return sent

    def _release(self, sent: list[_InFlight]) -> None:
        for out in sent:
            out.rows -= 1
            if not out.rows:
                del self._in_flight[out.key]
                self._runner.release(out.id)


def jobs_of(plan: Plan, row: Row) -> list[Job]:
    """Or raise a `JobError` that names the row."""
    try:
        if row.problem:
            raise JobError("invalid_job", row.problem)
        return plan.jobs(row)
    except JobError as error:
        raise JobError(error.code, f"{row.place}: {error.message}") from None
