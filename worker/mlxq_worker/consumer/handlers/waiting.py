"""How a job that has several stages notices a stop, or its time limit, while it waits for one."""

import time

from mlxq.errors import JobError
from mlxq_worker.consumer.handler import TaskCall
from mlxq_worker.engine.stops import HandedBack

LOOK_SECONDS = 0.02


class Stopped(Exception):
    """The job was revoked."""


class Watch:
    def __init__(self, call: TaskCall) -> None:
        self.call, self._began = call, time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def check_time(self) -> None:
        if (limit := self.call.time_limit) and self.seconds > limit:
            raise JobError("timeout", f"the job passed its limit of {limit} s")

    def check(self) -> None:
        """Raise if the job may not go on."""
        if self.call.stop.reason == "revoked":
            raise Stopped
        if self.call.stop.reason == "shutdown":  # A pause lets a job that has begun go on.
            raise HandedBack("the worker is shutting down")
        self.check_time()
