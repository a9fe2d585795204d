"""A runner runs a command's jobs, on the workers behind a queue or on an engine in this process."""

import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from mlxq.job import AnyJob
from mlxq.progress import RunProgress
from mlxq.result import Result


class Model(NamedTuple):
    name: str
    weights: str | None = None
    """The path or the id of the weights and of any adapter. Through the queue it is not known."""
    fingerprint: str | None = None
    """It is not known while no worker is up."""

    @property
    def place(self) -> dict[str, str]:
        """Where the model is, which names the results that are kept for it."""
        return {"model": self.name} | ({"weights": self.weights} if self.weights else {})


class JobRunner(Protocol):
    def identify(self, earlier_name: str | None) -> Model:
        """Return the model that will answer. Call this first."""

    def start(self) -> None:
        """Load the model, unless it is loaded already or runs elsewhere."""

    def showing(self, progress: RunProgress) -> AbstractContextManager[object]:
        """Within the block, show a run to the operator, who may pause or cancel it."""

    def submit(self, job_id: str, job: AnyJob) -> Callable[[], Result]:
        """Start a job, unless it is in flight already.

        Return a function that waits for its result.
        """

    def is_done(self, job_id: str) -> bool:
        """Return True only if a wait for this job would surely end at once."""

    def release(self, job_id: str) -> None:
        """Free a job's result, which has been recorded elsewhere."""

    def revoke(self, job_ids: list[str]) -> None: ...

    def close(self) -> None: ...


def job_id_of(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))
