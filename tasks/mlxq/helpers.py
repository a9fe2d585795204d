"""A helper process, for work whose cost a user's input decides.

A thread would not do: it cannot be stopped or held to a size, and its crash kills its owner.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from multiprocessing import Pipe
from typing import Any

import psutil

_TICK = 0.02
_TICKS_BETWEEN_SCANS = 25
"""Finding a helper's own children means reading the whole table of processes."""


class OverLimit(Exception):
    """A call passed a limit. The message is a predicate, such as "takes more than 8 seconds"."""


class TooSlow(OverLimit):
    pass


class Died(OverLimit):
    def __init__(self) -> None:
        super().__init__("ends the process that tries it")


class Helper:
    """Runs a module that exchanges JSON over a `Connection`, which is its standard input."""

    def __init__(self, module: str, stderr: int | None = None) -> None:
        # Not a pair of sockets, which would not block once Celery has set a default timeout.
        self._connection, theirs = Pipe()
        with theirs:
            self._process = psutil.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for its owner, which may go on draining.
            )
        self.nbytes = 0

    def ask(self, request: Any, seconds: float, memory: int, data: bytes | None = None) -> Any:
        """Any `data` follows the request, as a message of its own."""
        try:
            self._connection.send_bytes(json.dumps(request).encode())
            if data is not None:
                self._connection.send_bytes(data)
        except OSError:
            raise Died from None
        return self.receive(seconds, memory)

    def receive(self, seconds: float, memory: int) -> Any:
        """Return the next reply. It counts ticks, as the clock runs on while the machine sleeps."""
        try:
            for tick in range(1, max(1, round(seconds / _TICK)) + 1):
                has_replied = self._connection.poll(_TICK)
                self.nbytes = self._process.memory_info().rss
                others = 0 if tick % _TICKS_BETWEEN_SCANS else self._bytes_of_children()
                if self.nbytes + others > memory:
                    raise OverLimit(f"takes more than {memory >> 20:,} MiB of memory")
                if has_replied:
                    return json.loads(self._connection.recv_bytes())
        except (OSError, EOFError, psutil.Error):
            raise Died from None
        raise TooSlow(f"takes more than {seconds:g} seconds")

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """End the helper, and any program that it has started."""
        with contextlib.suppress(psutil.Error, OSError):
            if self._process.is_running():
                os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(psutil.Error):
            self._process.wait()

    def _bytes_of_children(self) -> int:
        with contextlib.suppress(psutil.Error):
            return sum(each.memory_info().rss for each in self._process.children(recursive=True))
        return 0
