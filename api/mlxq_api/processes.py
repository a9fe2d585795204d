"""Child processes that are started, kept running, and never left behind."""

import contextlib
import logging
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mlxq.errors import SetupError
from mlxq_api.network import is_free

log = logging.getLogger(__name__)

MAX_PAUSE_SECONDS = 30
MLXQ = [sys.executable, "-P", "-m", "mlxq_api"]

# Systems give the ports from 32,768 up to whoever asks, even while the server on one restarts.
_SPARE_PORTS = range(20_000, 32_700)
_PORTS_IN_A_BLOCK = 100

# This shell waits on a pipe, which closes only if the parent is killed. It then stops the child.
_GUARDIAN = ["/bin/sh", "-c", 'read -r _; kill -TERM "$0"']


@dataclass
class Child:
    name: str
    command: list[str]
    is_ready: Callable[[], bool]
    variables: dict[str, str] = field(default_factory=dict)
    log: Path | None = None
    """Without a log file, the child writes to the terminal."""

    process: subprocess.Popen[bytes] | None = None
    _guardian: subprocess.Popen[bytes] | None = None
    _started_at: float = 0
    _pause: float = 0
    _restart_at: float | None = None

    def start(self) -> None:
        with self.log.open("ab") if self.log else contextlib.nullcontext() as output:
            # A session of its own keeps Ctrl-C from it, so that the children stop in order.
            self.process = subprocess.Popen(
                self.command,
                env={**os.environ, **self.variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        guardian = [*_GUARDIAN, str(self.process.pid)]
        self._guardian = subprocess.Popen(guardian, stdin=subprocess.PIPE, start_new_session=True)
        self._started_at, self._restart_at = time.monotonic(), None

    def has_started(self) -> bool:
        """Return whether the child is ready. Raises `SetupError` if it has exited instead."""
        if self.process and self.process.poll() is not None:
            why = f":\n{self.log.read_text(errors='replace')[-2000:]}" if self.log else ""
            raise SetupError(f"{self.name} exited before it was ready{why}")
        return self.is_ready()

    def restart_if_dead(self) -> None:
        """Call this often. The pause before a restart doubles while the child keeps dying."""
        now = time.monotonic()
        if self.process and (status := self.process.poll()) is not None:
            self.stop()
            was_steady = now - self._started_at > 2 * MAX_PAUSE_SECONDS
            self._pause = min(MAX_PAUSE_SECONDS, 1 if was_steady else 2 * self._pause or 1)
            self._restart_at = now + self._pause
            message = "%s ended with status %d, and restarts in %d s"
            log.warning(message, self.name, status, self._pause)
        if self._restart_at is not None and now >= self._restart_at:
            self.start()

    def stop(self, seconds: float = 30, is_urgent: Callable[[], bool] = lambda: False) -> None:
        """Send SIGTERM, another once `is_urgent` is true, and SIGKILL after so many seconds."""
        if process := self.process:
            process.terminate()
            deadline, has_hurried = time.monotonic() + seconds, False
            while process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.05)
                if not has_hurried and (has_hurried := is_urgent()):
                    process.terminate()
            process.kill()
            process.wait()
        if self._guardian:
            self._guardian.kill()
            self._guardian.communicate()
        self.process = self._guardian = None


def _claimed_ports() -> Iterator[int]:
    """Claim blocks of ports until this process ends, by binding each one's first port for UDP."""
    with contextlib.ExitStack() as claims:
        for first in _SPARE_PORTS[::_PORTS_IN_A_BLOCK]:
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind(("127.0.0.1", first))
            except OSError:
                claim.close()
                continue
            claims.enter_context(claim)
            yield from range(first, first + _PORTS_IN_A_BLOCK)


_own_ports = _claimed_ports()


def free_port() -> int:
    """Return a free loopback port for a server that starts later.

    No other call returns it, in this process or in one that runs beside it.
    """
    if (port := next(filter(is_free, _own_ports), None)) is None:
        raise SetupError(f"no port from {_SPARE_PORTS[0]} to {_SPARE_PORTS[-1]} is free")
    return port


def redis_command(folder: Path, port: int) -> list[str]:
    if (server := shutil.which("redis-server") or shutil.which("valkey-server")) is None:
        raise SetupError("install Redis: `brew install redis`, or `apt-get install redis-server`")
    return [server, "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--save", ""]
