"""Notices, while a client waits, that its job can never end where the client looks."""

from mlxq.client.store import ClientStore
from mlxq.errors import JobError
from mlxq.store.states import JobStatus

FIRST_SECONDS = 1
LONGEST_SECONDS = 30
CONFIRM_SECONDS = 2.5
"""This is longer than a worker takes to report again after an outage."""


class LossWatch:
    """The checks grow rarer the longer a job has been queued."""

    def __init__(self, job_id: str, was_sent: bool) -> None:
        self._job_id, self._was_sent = job_id, was_sent
        self._due: float = FIRST_SECONDS
        self._is_suspect = False

    def is_due(self, status: JobStatus, waited: float) -> bool:
        """An id that has never been known may be that of a job which is yet to be sent."""
        self._was_sent |= status.is_known
        if status.state != "PENDING":
            self._is_suspect = False
            return False
        return (self._was_sent or status.is_freed) and waited >= self._due

    def check(self, store: ClientStore, status: JobStatus, waited: float) -> None:
        """Raise `JobError` once it is sure that the job cannot end."""
        if status.is_freed:
            raise JobError("job_lost", f"job {self._job_id} has ended, and its result was freed")
        missing = store.why_missing(self._job_id, status.is_known)
        if missing and (missing.is_certain or self._is_suspect):
            store.mark_lost(self._job_id)
            raise JobError("job_lost", f"job {self._job_id} cannot end here: {missing.cause}")
        self._is_suspect = missing is not None
        self._due = waited + (CONFIRM_SECONDS if missing else min(waited, LONGEST_SECONDS))
