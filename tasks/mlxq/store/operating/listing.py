"""Lists jobs without their text: open ones from the broker, and ended ones from their records."""

import heapq
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from celery import states
from pydantic import BaseModel

from mlxq.names import RUN_HEADER
from mlxq.store.database import decoded, for_lua, starting_with
from mlxq.store.message import marks_of, name_in
from mlxq.store.pauses import Pause, pause_of_message, run_of
from mlxq.store.queued import Found, QueuedMessages, id_marks, queues_for
from mlxq.store.store import Store
from mlxq.tasks import TASKS

State = Literal["queued", "paused", "scheduled", "running", "succeeded", "failed", "revoked"]
STATES: tuple[State, ...] = get_args(State)
_OPEN, _ENDED = {*STATES[:4], "revoked"}, set(STATES[4:])
_OF_A_RECORD = ("tenant", "task", "queue", "run", "code", "retried")
_STRETCH = 500
_NEVER = 1e12


class ListedJob(BaseModel):
    """A line of `mlxq jobs --json`."""

    id: str
    state: State
    code: str | None = None
    task: str | None = None
    queue: str | None = None
    tenant: str | None = None
    run: str | None = None
    time: datetime | None = None
    """When it ended, or else when it was sent. Plain Celery's is when a worker first saw it."""
    age_seconds: float | None = None
    can_retry: bool = False
    retried_as: str | None = None


@dataclass(frozen=True)
class Choice:
    states: frozenset[State] = frozenset(STATES)
    tenant: str | None = None
    run: str | None = None
    code: str | None = None
    older_than: float = 0
    newer_than: float = math.inf

    @property
    def equal(self) -> dict[str, str]:
        return {name: value for name in ("tenant", "run", "code") if (value := vars(self)[name])}

    def takes(self, job: ListedJob) -> bool:
        age, has_limits = job.age_seconds, self.older_than or self.newer_than < math.inf
        is_in_time = not has_limits if age is None else self.older_than <= age <= self.newer_than
        is_equal = all(vars(job)[name] == value for name, value in self.equal.items())
        return job.state in self.states and is_in_time and is_equal


class JobList:
    def __init__(self, store: Store) -> None:
        self._store, self._now = store, store.results.now()
        self._pauses: dict[Pause, float] = store.broker.pauses.read()

    def latest(self, choice: Choice, limit: int | None) -> list[ListedJob]:
        """Return the open jobs and then the ended ones, each with the newest first.

        With a limit, the search of the queues stops once it has found that many.
        """
        opened = {job.id: job for job in itertools.islice(self.open(choice), limit)}
        found = sorted(opened.values(), key=lambda job: job.age_seconds or 0)
        if limit is None or len(found) < limit:
            ended = self._ended(choice, limit and limit - len(found))
            found += (job for job in ended if job.id not in opened)
        return found

    def open(self, choice: Choice, marks: list[str] | None = None) -> Iterator[ListedJob]:
        """Yield the chosen jobs whose messages are on the broker."""
        if choice.code or _OPEN.isdisjoint(choice.states):
            return
        if choice.run:
            marks = [json.dumps({RUN_HEADER: choice.run})[1:-1]]
        marks = marks or (marks_of("tenant", choice.tenant) if choice.tenant else [""])
        broker = self._store.broker
        queues = queues_for(self._store.workers.known_names()) | broker.filled_queues()
        messages = QueuedMessages(broker, sorted(queues))
        found = messages.taken(marks)
        if not choice.states.isdisjoint(("queued", "paused", "revoked")):
            found = itertools.chain(found, messages.waiting(marks))
        while stretch := list(map(self._without_text, itertools.islice(found, _STRETCH))):
            yield from filter(choice.takes, self._with_states([each for each in stretch if each]))

    def find(self, job_id: str) -> ListedJob | None:
        """A job that ends while the queues are searched is found too."""
        for look in (self.find_ended, self._find_open, self.find_ended):
            if job := look(job_id):
                return job
        return None

    def find_ended(self, job_id: str) -> ListedJob | None:
        return next(iter(self._ended(Choice(), 1, id=job_id)), None)

    def _find_open(self, job_id: str) -> ListedJob | None:
        return next(
            (job for job in self.open(Choice(), id_marks(job_id)) if job.id == job_id), None
        )

    def _without_text(self, found: Found) -> tuple[ListedJob, Found] | None:
        if (request := found.request).task not in TASKS:
            return None
        is_paused = pause_of_message(self._pauses, found.queue, request)
        job = ListedJob(
            id=request.id,
            state="paused" if is_paused else "queued",
            task=request.task,
            queue=found.queue or None,
            tenant=name_in(request),
            run=run_of(request),
        )
        return job, found._replace(request=None)

    def _with_states(self, jobs: list[tuple[ListedJob, Found]]) -> Iterator[ListedJob]:
        store, job_ids = self._store, [job.id for job, _ in jobs]
        with store.broker.db.redis.pipeline(transaction=False) as pipeline:
            for _, found in jobs:
                pipeline.zscore(store.broker.script_keys[2], found.lease or "")
            due = pipeline.execute()
        sent, stored = store.states.sent_at(job_ids), store.states.read_states(job_ids)
        for (job, found), eta, sent_at, state in zip(jobs, due, sent, stored, strict=True):
            if state.delivery and state.name in states.READY_STATES:
                continue  # It has ended, so its record lists it.
            if state.name == states.REVOKED:
                job.state = "revoked"
            elif found.lease:
                job.state = "running" if eta is None else "scheduled"
            yield job.model_copy(update=self._times(sent_at or found.since))

    def _ended(self, choice: Choice, limit: int | None, **only: str) -> list[ListedJob]:
        """Every record is looked at, but only those that are among the newest leave Redis."""
        db, keys = self._store.results, self._store.states.records.script_keys
        request: dict[str, Any] = {
            "cursor": "0",
            "pattern": starting_with(db.key("job", "")),
            "outcomes": dict.fromkeys(_ENDED & choice.states, True),
            "equal": choice.equal,
            "fields": _OF_A_RECORD,
            "after": max(0, self._now - choice.newer_than),
            "before": self._now - choice.older_than if choice.older_than else _NEVER,
            **only,
        }
        script, rows = db.script("records", "ended"), dict[str, Any]()
        while request["outcomes"]:
            request["cursor"], found = decoded(script(keys, [for_lua(request)]))
            rows |= {row[0]: row for row in found}
            if limit and len(rows) > limit:
                newest = heapq.nlargest(limit, rows.values(), key=lambda row: float(row[2]))
                rows, request["after"] = {row[0]: row for row in newest}, float(newest[-1][2])
            if request["cursor"] == "0":
                break
        return [self._of_record(*row) for row in sorted(rows.values(), key=lambda r: -float(r[2]))]

    def _of_record(
        self, job_id: str, state: State, time: str, can_retry: int, *facts: str
    ) -> ListedJob:
        known: dict[str, Any] = {
            n: each for n, each in zip(_OF_A_RECORD, facts, strict=True) if each
        }
        known |= {"retried_as": known.pop("retried", None), **self._times(float(time))}
        return ListedJob(id=job_id, state=state, can_retry=bool(can_retry), **known)

    def _times(self, time: float | None) -> dict[str, Any]:
        if time is None:
            return {}
        age = round(max(0, self._now - time), 1)
        return {"time": datetime.fromtimestamp(round(time, 3), UTC), "age_seconds": age}
