"""The threads of a worker's duties. Each is left running when the process exits."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from mlxq.store.retry import retry_on_outage

log = logging.getLogger(__name__)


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
