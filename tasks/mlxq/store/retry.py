"""Waiting for a Redis that is away."""

import contextlib
import logging
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import redis
from kombu.exceptions import OperationalError
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.25
REMIND_SECONDS = 60
REDIS_ERRORS = (redis.RedisError, OperationalError)
"""What a call to Redis raises, through redis-py or through kombu."""

T = TypeVar("T")

_OUTAGES = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.exceptions.OutOfMemoryError,
    redis.exceptions.ReadOnlyError,
    redis.exceptions.MasterDownError,
    OperationalError,
)
_OUTAGE_REPLY = re.compile(r"\b(BUSY|MISCONF|NOREPLICAS|OOM|READONLY)\b")

_lock = threading.Lock()
_logged_at: float | None = None


def is_outage(error: BaseException) -> bool:
    """Return whether Redis is away, loading, full or read-only, so that a retry can succeed."""
    is_refusal = isinstance(error, redis.ResponseError) and _OUTAGE_REPLY.search(str(error))
    return isinstance(error, _OUTAGES) or bool(is_refusal)


def is_full(error: BaseException) -> bool:
    return isinstance(error, redis.exceptions.OutOfMemoryError) or "OOM " in str(error)


def retry_on_outage(call: Callable[[], T], seconds: float = math.inf) -> T:
    """Repeat a call until Redis takes it. It must be safe to repeat: a failed one may have run."""
    start = time.monotonic()
    try:
        return call()  # Nearly every call ends here, and tenacity costs a third as much again.
    except Exception as error:
        if not is_outage(error) or time.monotonic() - start >= seconds:
            raise
        _log_outage(error)
    time.sleep(RETRY_SECONDS)
    value = Retrying(
        retry=retry_if_exception(is_outage),
        wait=wait_fixed(RETRY_SECONDS),
        stop=stop_after_delay(seconds - (time.monotonic() - start)),
        before_sleep=lambda call: _log_outage(call.outcome.exception() if call.outcome else None),
        reraise=True,
    )(call)
    _log_outage(None)
    return value


@contextlib.contextmanager
def ignoring_outages() -> Iterator[None]:
    """Skip the rest of a block if Redis is away. It is for polls, which come round again."""
    try:
        yield
    except Exception as error:
        if not is_outage(error):
            raise


def _log_outage(error: BaseException | None) -> None:
    """Log an outage once a minute and its end once, however many threads wait for it."""
    global _logged_at
    with _lock:
        if error is None and _logged_at is not None:
            _logged_at = None
            log.info("Redis answers again")
        elif error and (_logged_at is None or time.monotonic() - _logged_at > REMIND_SECONDS):
            _logged_at = time.monotonic()
            log.warning("waiting for Redis, and keeping every job and result: %s", error)
