"""Stop flags, by job id, and the errors that a job gets when the engine stops before it ends."""

import threading
import time
from collections import OrderedDict
from typing import Literal

from mlxq.settings import RESULT_SECONDS

Reason = Literal["revoked", "shutdown", "paused"]
"""A shutdown hands a job back. So does a pause, unless the job has been admitted."""


class HandedBack(Exception):
    """The engine gave up a job unfinished, and the job should run elsewhere."""


class EngineDied(HandedBack):
    """The engine crashed or hung, and this job may be the cause."""


class Stops:
    """Any thread may set a stop, before or after the job arrives. Starting a job clears nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._revoked: OrderedDict[str, float] = OrderedDict()  # The oldest comes first.
        self._handed_back: dict[str, Reason] = {}
        self._is_draining = False
        self._is_shut_down = False

    def set(self, job_id: str, reason: Reason) -> None:
        """Stop a job. A revoke holds for as long as results are kept, and a shutdown only once."""
        with self._lock:
            if reason != "revoked":
                if self._handed_back.get(job_id) != "shutdown":
                    self._handed_back[job_id] = reason
                return
            now = time.monotonic()
            self._revoked[job_id] = now
            self._revoked.move_to_end(job_id)
            while now - next(iter(self._revoked.values())) > RESULT_SECONDS:
                self._revoked.popitem(last=False)

    def drain(self) -> None:
        """Stop every job that has not been admitted, present or to come."""
        with self._lock:
            self._is_draining = True

    def shut_down(self) -> None:
        """Stop every job, present or to come."""
        with self._lock:
            self._is_shut_down = True

    def reason(self, job_id: str, was_admitted: bool = False) -> Reason | None:
        with self._lock:
            if job_id in self._revoked:
                return "revoked"
            own = self._handed_back.get(job_id)
            may_not_begin = not was_admitted and (self._is_draining or own == "paused")
            return "shutdown" if self._is_shut_down or own == "shutdown" or may_not_begin else None

    def end_attempt(self, job_id: str) -> None:
        with self._lock:
            self._handed_back.pop(job_id, None)
