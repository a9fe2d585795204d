"""Stop flags, by job id, and what a job gets when the engine stops under it."""

import threading
import time
from collections import OrderedDict
from typing import Literal

from mlxq.settings import RESULT_SECONDS

Reason = Literal["revoked", "shutdown"]


class HandedBack(Exception):
    """The engine gave a job up unfinished. Run it elsewhere."""


class EngineDied(HandedBack):
    """It crashed or hung, and this job may be the cause."""


class Stops:
    """Any thread may set a stop, before or after the job arrives. Starting a job clears nothing."""

    def __init__(self, keep_seconds: float = RESULT_SECONDS) -> None:
        self._keep_seconds = keep_seconds
        self._lock = threading.Lock()
        self._revoked: OrderedDict[str, float] = OrderedDict()  # Oldest first.
        self._attempts: set[str] = set()
        self._newcomers = False
        self._everything = False

    def set(self, job_id: str, reason: Reason) -> None:
        """A revoke holds for as long as results are kept; a shutdown, for one attempt."""
        with self._lock:
            if reason == "shutdown":
                self._attempts.add(job_id)
                return
            now = time.monotonic()
            self._revoked[job_id] = now
            self._revoked.move_to_end(job_id)
            while now - next(iter(self._revoked.values())) > self._keep_seconds:
                self._revoked.popitem(last=False)

    def drain(self) -> None:
        """Stop every job that has not joined the batch, present or to come."""
        with self._lock:
            self._newcomers = True

    def shut_down(self) -> None:
        """Stop every job, present or to come."""
        with self._lock:
            self._everything = True

    def reason(self, job_id: str, has_joined: bool = False) -> Reason | None:
        with self._lock:
            if job_id in self._revoked:
                return "revoked"
            is_closed = self._everything or (self._newcomers and not has_joined)
            return "shutdown" if is_closed or job_id in self._attempts else None

    def end_attempt(self, job_id: str) -> None:
        with self._lock:
            self._attempts.discard(job_id)
