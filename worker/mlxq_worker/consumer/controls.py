"""Obeys the control commands that limit a worker, and keeps them in Redis for its next start."""

import math
import threading
from collections.abc import Callable
from typing import Any

from celery import Celery
from celery.utils.time import rate
from kombu.utils.limits import TokenBucket

from mlxq.celery_internals.commands import Refusal
from mlxq.names import main_queue
from mlxq.store.controls import Controls, StoredControls, TaskLimits
from mlxq.store.retry import REDIS_ERRORS, ignoring_outages


class WorkerControls:
    """Each command returns what now holds in words, or raises `Refusal`."""

    def __init__(
        self,
        app: Celery,
        stored: StoredControls,
        hostname: str,
        queues: list[str],
        tasks: list[str],
    ) -> None:
        """`queues` are the worker's own. It may add to that list later."""
        self._app, self._stored, self._hostname = app, stored, hostname
        self._queues, self._tasks = queues, tasks
        self._lock = threading.Lock()
        self.current = Controls()
        self.buckets: dict[str, Any] = {}
        """The token bucket of each task that has a rate limit."""
        self.on_change: Callable[[], object] = lambda: None

    def queues(self) -> list[str]:
        return list(filter(self.current.allows, self._queues))

    def refresh(self) -> None:
        """`mlxq resume` changes the stored controls too."""
        with self._lock:
            self._apply(self._stored.of(self._hostname))

    def cancel_consumer(self, queue: str) -> str:
        main = self._own(queue)
        self._change(lambda new: setattr(new, "cancelled", sorted({*new.cancelled, main})))
        return f"no longer consuming from {main}, also after a restart"

    def add_consumer(self, queue: str) -> str:
        main = self._own(queue)
        self._change(lambda new: setattr(new, "cancelled", sorted({*new.cancelled} - {main})))
        return f"add consumer {main}"

    def rate_limit(self, task: str, given: Any) -> str:
        """A limit of 0, or none, lifts it."""
        try:
            jobs = rate(given)
        except (ValueError, KeyError, TypeError, AttributeError):
            jobs = math.nan
        if not _is_a_limit(jobs):
            raise Refusal(f"{given!r:.50} is no rate limit; give 2, 0.5 or 10/m, or 0 for none")
        return self._limit(task, rate_limit=str(given).strip() if jobs else None)

    def time_limit(self, task: str, soft: Any, hard: Any) -> str:
        """A limit that is not given stays, and 0 lifts one. Giving neither lifts both."""
        given = {"soft_time_limit": soft, "time_limit": hard}
        changes = {name: each for name, each in given.items() if each is not None} or given
        if wrong := [each for each in changes.values() if not _is_a_limit(each or 0)]:
            raise Refusal(f"{wrong[0]!r:.50} is no time limit; give seconds, or 0 for none")
        return self._limit(task, **{name: each or None for name, each in changes.items()})

    def _own(self, queue: str) -> str:
        if queue not in self._queues:
            raise Refusal(
                f"an mlxq worker reads only its own queues; it would lose those on {queue!r}"
            )
        return main_queue(queue)

    def _limit(self, task: str, **changes: Any) -> str:
        if task not in self._tasks:
            raise Refusal("unknown task")

        def change(new: Controls) -> None:
            new.limits[task] = new.limits.get(task, TaskLimits()).model_copy(update=changes)
            new.limits = {name: each for name, each in new.limits.items() if each != TaskLimits()}

        self._change(change)
        return f"{task} now has {self.current.limits.get(task, 'no limit')}"

    def _change(self, change: Callable[[Controls], None]) -> None:
        with self._lock:
            try:
                change(new := self._stored.of(self._hostname))
                self._stored.save(self._hostname, new)
            except REDIS_ERRORS as error:
                raise Refusal(f"the worker cannot store this in Redis: {error}") from None
            self._apply(new)

    def _apply(self, controls: Controls) -> None:
        if controls.limits != self.current.limits:
            # `inspect registered` shows these, and each attempt reads them.
            for name in self._tasks:
                for option, value in controls.limits.get(name, TaskLimits()):
                    setattr(self._app.tasks[name], option, value)
            rates = {name: rate(each.rate_limit) for name, each in controls.limits.items()}
            self.buckets = {name: TokenBucket(jobs) for name, jobs in rates.items() if jobs}
        before, self.current = self.current, controls
        if controls != before:
            with ignoring_outages():
                self.on_change()


def _is_a_limit(number: Any) -> bool:
    return isinstance(number, int | float) and 0 <= number < math.inf
