"""Runs work whose cost a user's constraint decides in helper processes. They run sandboxed.py.

A thread would not do: it cannot be stopped or held to a size, and its crash kills the worker.
"""

import contextlib
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

import psutil

from mlxq.errors import JobError

SECONDS = 8
MEMORY = 1 << 30
KEPT_MEMORY = 256 << 20
"""A helper that has grown past this many bytes is not used again."""

_TICK = 0.02
_IDLE_WAIT_SECONDS = 0.1
"""How long a caller waits for an idle helper. Most calls take 1 ms, and starting one takes 1 s."""


class OverLimit(Exception):
    """A call passed a limit. The message is a predicate, such as "takes more than 8 seconds"."""


class _Died(OverLimit):
    pass


class Sandbox:
    """A pool of helpers that any thread may call.

    It never has more helpers than callers at once.
    """

    def __init__(self, greeting: Any) -> None:
        self._greeting = greeting
        self._idle: queue.LifoQueue[_Helper] = queue.LifoQueue()
        self._lock = threading.Lock()
        self._helpers: set[_Helper] = set()
        self._is_closed = False

    def call(self, function: str, *args: str) -> Any:
        """Call a function in a helper.

        Raises `OverLimit`, or the `JobError` that the function raised.
        """
        try:
            return self._call(self._borrow(), function, args)
        except _Died:  # Something other than this call may have killed the helper.
            return self._call(self._start(), function, args)

    @property
    def nbytes(self) -> int:
        with self._lock:
            return sum(helper.nbytes for helper in self._helpers)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for helper in self._helpers:
                helper.kill()

    def _borrow(self) -> "_Helper":
        try:
            return self._idle.get(timeout=_IDLE_WAIT_SECONDS if self._helpers else 0)
        except queue.Empty:
            return self._start()

    def _start(self) -> "_Helper":
        with self._lock:
            if self._is_closed:
                raise JobError("engine_error", "the engine has shut down")
            helper = _Helper()
            self._helpers.add(helper)
        try:
            helper.ask(self._greeting, seconds=10 * SECONDS)
        except OverLimit:
            self._drop(helper)
            raise JobError("engine_error", "the process for constraints did not start") from None
        return helper

    def _call(self, helper: "_Helper", function: str, args: tuple[str, ...]) -> Any:
        try:
            reply = helper.ask([function, *args], SECONDS)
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

    def _drop(self, helper: "_Helper") -> None:
        helper.kill()
        with self._lock:
            self._helpers.remove(helper)


class _Helper:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = psutil.Popen(
                [sys.executable, "-P", "-m", "mlxq_worker.engine.grammar.sandboxed"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the worker, which may go on draining.
            )
        self._connection = Connection(ours.detach())
        self.nbytes = 0

    def ask(self, request: Any, seconds: float) -> Any:
        """Return the helper's reply.

        Ticks are counted, as the clock runs on while the machine sleeps.
        """
        try:
            self._connection.send_bytes(json.dumps(request).encode())
            for _ in range(round(seconds / _TICK)):
                has_replied = self._connection.poll(_TICK)
                self.nbytes = self._process.memory_info().rss
                if self.nbytes > MEMORY:
                    raise OverLimit(f"takes more than {MEMORY >> 20:,} MiB of memory")
                if has_replied:
                    return json.loads(self._connection.recv_bytes())
        except (OSError, EOFError, psutil.Error):
            raise _Died("ends the process that tries it") from None
        raise OverLimit(f"takes more than {seconds} seconds")

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            self._process.kill()
            self._process.wait()
