"""Somewhere to run jobs: the workers behind a queue, or an engine in this process."""

from collections.abc import Callable
from typing import Protocol

from mlxq.job import Job
from mlxq.result import Result


class JobRunner(Protocol):
    def submit(self, job: Job) -> Callable[[], Result]:
        """Start a job. Calling what comes back waits for its result, whatever the ending."""
