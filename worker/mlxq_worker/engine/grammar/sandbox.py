"""Runs work whose cost a user's constraint decides in helper processes. They run sandboxed.py."""

import queue
import threading
from typing import Any

from mlxq.errors import JobError
from mlxq.helpers import Died, Helper, OverLimit

SECONDS = 8
CHARACTERS_A_SECOND = 10_000
MEMORY = 1 << 30
KEPT_MEMORY = 256 << 20
"""A helper that has grown past this many bytes is not used again."""

_IDLE_WAIT_SECONDS = 0.1
"""How long a caller waits for an idle helper. Most calls take 1 ms, and starting one takes 1 s."""


class Sandbox:
    """A pool of helpers that any thread may call.

    It never has more helpers than callers at once.
    """

    def __init__(self, greeting: Any) -> None:
        self._greeting = greeting
        self._idle: queue.LifoQueue[Helper] = queue.LifoQueue()
        self._lock = threading.Lock()
        self._helpers: set[Helper] = set()
        self._is_closed = False

    def call(self, function: str, *args: Any, reads: str = "") -> Any:
        """Call a function in a helper. It gets more time for a long source text that it `reads`.

        Raises `OverLimit`, or the `JobError` that the function raised.
        """
        request, seconds = [function, *args], SECONDS + len(reads) // CHARACTERS_A_SECOND
        try:
            return self._call(self._borrow(), request, seconds)
        except Died:  # Something other than this call may have killed the helper.
            return self._call(self._start(), request, seconds)

    @property
    def nbytes(self) -> int:
        with self._lock:
            return sum(helper.nbytes for helper in self._helpers)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for helper in self._helpers:
                helper.kill()

    def _borrow(self) -> Helper:
        try:
            return self._idle.get(timeout=_IDLE_WAIT_SECONDS if self._helpers else 0)
        except queue.Empty:
            return self._start()

    def _start(self) -> Helper:
        with self._lock:
            if self._is_closed:
                raise JobError("engine_error", "the engine has shut down")
            helper = Helper("mlxq_worker.engine.grammar.sandboxed")
            self._helpers.add(helper)
        try:
            helper.ask(self._greeting, 10 * SECONDS, MEMORY)
        except OverLimit:
            self._drop(helper)
            raise JobError("engine_error", "the process for constraints did not start") from None
        return helper

    def _call(self, helper: Helper, request: list[Any], seconds: int) -> Any:
        try:
            reply = helper.ask(request, seconds, MEMORY)
        except OverLimit:
            self._drop(helper)
            raise
        if helper.nbytes > KEPT_MEMORY:
            self._drop(helper)
        else:
            self._idle.put(helper)
        if "error" in reply:
            raise JobError(*reply["error"])
        return reply["value"]

    def _drop(self, helper: Helper) -> None:
        helper.kill()
        with self._lock:
            self._helpers.remove(helper)
