"""Replaces parts of `celery.worker.request.Request`, so that only the task writes an ending."""

from typing import Any

from celery.worker.request import Request


class JobRequest(Request):  # type: ignore[misc]
    def revoked(self) -> bool:
        """Never drop a message here: that would leave its chain waiting, and store no result."""
        return False

    def terminate(self, pool: Any, signal: Any = None) -> None:
        """There is no process to signal. The job leaves the batch at the next step."""
        self.task.engine.stop(self.id)

    def cancel(self, pool: Any, signal: Any = None, emit_retry: bool = True) -> None:
        """A cold shutdown, or a lost connection: give this attempt back."""
        self.task.engine.stop(self.id, "shutdown")
