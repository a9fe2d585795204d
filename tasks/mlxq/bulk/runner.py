"""Somewhere to run jobs: the workers behind a queue, or an engine in this process."""

from collections.abc import Callable
from typing import Protocol

from mlxq.job import Job
from mlxq.result import Result


class JobRunner(Protocol):
    def identify(self, earlier_name: str | None) -> dict[str, str]:
        """The `model`'s name and, where they are known, its `weights`. Call it first."""

    def start(self) -> None:
        """Load the model, if that is still to do."""

    def submit(self, job_id: str, job: Job) -> Callable[[], Result]:
        """Start a job, or find it still out. What comes back waits for its result."""

    def release(self, job_id: str) -> None:
        """Its result is safe elsewhere."""

    def revoke(self, job_ids: list[str]) -> None: ...

    def close(self) -> None: ...
