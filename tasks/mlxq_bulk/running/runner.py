"""A runner runs a command's jobs, on the workers behind a queue or on an engine in this process."""

from collections.abc import Callable
from typing import Protocol

from mlxq.job import AnyJob
from mlxq.result import Result


class JobRunner(Protocol):
    def identify(self, earlier_name: str | None) -> dict[str, str]:
        """Return the name of the `model` and, if they are known, its `weights`. Call this first."""

    def start(self) -> None:
        """Load the model, unless it is loaded already or runs elsewhere."""

    def submit(self, job_id: str, job: AnyJob) -> Callable[[], Result]:
        """Start a job, unless it is in flight already.

        Return a function that waits for its result.
        """

    def release(self, job_id: str) -> None:
        """Free a job's result, which has been recorded elsewhere."""

    def revoke(self, job_ids: list[str]) -> None: ...

    def close(self) -> None: ...
