"""Decides which jobs may run at the same time."""

import contextlib
import threading
from collections.abc import Callable, Iterator

POLL_SECONDS = 0.05


class Isolation:
    """Two deliveries of one job take turns, and a job that may have caused crashes runs alone."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: set[str] = set()
        self._isolated = 0  # While such a job waits or runs, no other job starts.

    @contextlib.contextmanager
    def turn(self, job_id: str, alone: bool, is_stopped: Callable[[], object]) -> Iterator[None]:
        """Wait until the job may run, or until it is stopped and so will not run."""

        def may_run() -> bool:
            return not (self._running if alone else self._isolated or job_id in self._running)

        with self._changed:
            self._isolated += alone
            while not (has_turn := may_run()) and not is_stopped():
                self._changed.wait(POLL_SECONDS)
            if has_turn:
                self._running.add(job_id)
        try:
            yield
        finally:
            with self._changed:
                self._isolated -= alone
                if has_turn:
                    self._running.remove(job_id)
                self._changed.notify_all()
