"""Waiting for Redis."""

import logging
import re
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import redis
from kombu.exceptions import OperationalError

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.25
REMIND_SECONDS = 60

T = TypeVar("T")

_PASSING = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.exceptions.OutOfMemoryError,
    redis.exceptions.ReadOnlyError,
    redis.exceptions.MasterDownError,
    OperationalError,
)
_PASSING_REPLY = re.compile(r"\b(BUSY|MISCONF|NOREPLICAS|OOM|READONLY)\b")


def is_outage(error: BaseException) -> bool:
    """Redis is away, loading, full or unable to write: the same call can succeed later."""
    if isinstance(error, _PASSING):
        return True
    return isinstance(error, redis.ResponseError) and bool(_PASSING_REPLY.search(str(error)))


class Outages:
    """Any number of threads wait out an outage together, and it is logged once a minute."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._logged_at: float | None = None

    def outlast(self, call: Callable[[], T]) -> T:
        """Repeat a call until Redis takes it. It must be safe to: a failed one may have run."""
        has_waited = False
        while True:
            try:
                value = call()
            except Exception as error:
                if not is_outage(error):
                    raise
                self._report(error)
                has_waited = True
                time.sleep(RETRY_SECONDS)
            else:
                if has_waited:
                    self._report(None)
                return value

    def _report(self, error: Exception | None) -> None:
        now = time.monotonic()
        with self._lock:
            if error is None and self._logged_at is not None:
                self._logged_at = None
                log.info("Redis answers again")
            elif error and (self._logged_at is None or now - self._logged_at > REMIND_SECONDS):
                self._logged_at = now
                log.warning("waiting for Redis, and keeping every job and result: %s", error)
