"""The threads of a worker's duties. Each is left running when the process exits."""

import ctypes
import logging
import math
import os
import platform
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from mlxq.store.retry import retry_on_outage

log = logging.getLogger(__name__)

_M_ARENA_MAX = -8


def share_heaps() -> None:
    """Have the threads that start from now on share two heaps, where glibc would make dozens.

    Each heap keeps the most that its threads have ever freed, so a worker would grow with every
    large job that lands on another. Python's threads take turns anyway.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def repeat(duty: Callable[[], object], seconds: float) -> None:
    """Repeat a duty on its own thread, so that a hung result backend does not cost the leases."""

    def for_ever() -> None:
        while True:
            try:
                retry_on_outage(duty)
            except Exception:
                log.exception("a periodic call to Redis raised")
            time.sleep(seconds)

    in_thread(for_ever)


def in_thread(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def wait_until(condition: Callable[[], bool], seconds: float = math.inf) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.03)
    return is_met
