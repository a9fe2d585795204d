"""The boundary between delivering a job and doing its work. handlers/ has one for each task."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from mlxq.result import Result
from mlxq_worker.engine.stops import Reason


class StopFlag:
    """One attempt's stop. Any thread may set it at any time, and a revoke is never replaced."""

    def __init__(self) -> None:
        self.reason: Reason | None = None
        self._listener: Callable[[Reason], None] | None = None

    def set(self, reason: Reason) -> None:
        if self.reason != "revoked" and not (self.reason and reason == "paused"):
            self.reason = reason
        if listener := self._listener:
            listener(reason)

    def hand_back_unless_working(self) -> None:
        """Stop an attempt that has not begun its work. A draining worker lets the others finish."""
        self.reason = "revoked" if self.reason == "revoked" else "shutdown"

    @contextlib.contextmanager
    def forwarded_to(self, listener: Callable[[Reason], None]) -> Iterator[None]:
        """Within the block, pass on each stop, including one that was set before the block."""
        self._listener = listener  # This comes before the flag is read, as `set` does the reverse.
        try:
            if self.reason:
                listener(self.reason)
            yield
        finally:
            self._listener = None


@dataclass(frozen=True)
class TaskCall:
    """One job as a handler gets it: the task's arguments, and Celery's options for it."""

    id: str
    args: list[Any]
    kwargs: dict[str, Any]
    queue: str
    priority: int
    time_limit: float | None
    expires: float | None
    """A Unix time by this machine's clock."""
    stop: StopFlag
    report: Callable[[str], None]
    """It tells Celery's monitors how far the job has got."""
    aside: Callable[[], contextlib.AbstractContextManager[None]]
    """Within this block the job does not use the engine, so another may be taken in its place."""


class Forward(Exception):
    """The job belongs on another queue."""

    def __init__(self, queue: str) -> None:
        self.queue = queue


class Handler(Protocol):
    """Does one task's work. It knows nothing of leases, crashes, chains or the result backend."""

    def run(self, call: TaskCall) -> Result:
        """Return the job's result, on the job's own thread.

        Raise `JobError` to fail the job, `HandedBack` to requeue it, or `Forward` to move it.
        """

    def ended(self, job_id: str, kwargs: dict[str, Any], state: str) -> None:
        """Hear of a job's stored ending. It may come more than once, and without a `run`."""
