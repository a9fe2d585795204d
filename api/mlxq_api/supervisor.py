"""Keeping several programs running, and leaving none of them behind."""

import contextlib
import logging
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mlxq.errors import SetupError

log = logging.getLogger(__name__)

STOP_SECONDS = 30
MAX_PAUSE_SECONDS = 30

# Its input ends only if the supervisor is killed outright.
_GUARDIAN = ["/bin/sh", "-c", 'read -r _; kill -TERM "$0"']


@dataclass
class Part:
    name: str
    command: list[str]
    is_ready: Callable[[], bool]
    variables: dict[str, str] = field(default_factory=dict)
    log: Path | None = None
    """None is the terminal."""

    _process: subprocess.Popen[bytes] | None = None
    _guardian: subprocess.Popen[bytes] | None = None
    _started_at: float = 0
    _pause: float = 0
    _restart_at: float | None = None

    def start(self) -> None:
        with self.log.open("ab") if self.log else contextlib.nullcontext() as output:
            # A session of its own keeps Ctrl-C from it, so that the parts stop in order.
            self._process = subprocess.Popen(
                self.command,
                env={**os.environ, **self.variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        guardian = [*_GUARDIAN, str(self._process.pid)]
        self._guardian = subprocess.Popen(guardian, stdin=subprocess.PIPE, start_new_session=True)
        self._started_at, self._restart_at = time.monotonic(), None

    def has_started(self) -> bool:
        """Or raise, if it has exited instead."""
        if self._process and self._process.poll() is not None:
            why = f":\n{self.log.read_text(errors='replace')[-1500:]}" if self.log else ""
            raise SetupError(f"{self.name} exited before it was ready{why}")
        return self.is_ready()

    def revive(self) -> None:
        now = time.monotonic()
        if self._process and (status := self._process.poll()) is not None:
            self.stop(lambda: False)
            was_steady = now - self._started_at > 2 * MAX_PAUSE_SECONDS
            self._pause = min(MAX_PAUSE_SECONDS, 1 if was_steady else 2 * self._pause or 1)
            self._restart_at = now + self._pause
            log.warning(
                "%s ended with status %d, and restarts in %d s", self.name, status, self._pause
            )
        if self._restart_at is not None and now >= self._restart_at:
            self.start()

    def stop(self, is_urgent: Callable[[], bool]) -> None:
        if process := self._process:
            process.terminate()
            deadline, has_hurried = time.monotonic() + STOP_SECONDS, False
            while process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.05)
                if not has_hurried and (has_hurried := is_urgent()):
                    process.terminate()
            process.kill()
            process.wait()
        if self._guardian:
            self._guardian.kill()
            self._guardian.communicate()
        self._process = self._guardian = None
