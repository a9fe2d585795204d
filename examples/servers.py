"""A private Redis and a worker for the length of a `with` block.

The demo, the benchmark and the tests use these. To run mlxq for real, use `mlxq up`.
"""

import contextlib
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from mlxq_api.processes import MLXQ, Child, free_port, redis_command


@contextlib.contextmanager
def child(
    command: list[str], log: Path, is_ready: Callable[[], bool]
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process with its output in `log`, and wait until it is ready."""
    log.write_bytes(b"")
    started = Child(Path(command[0]).name, command, is_ready, log=log)
    started.start()
    try:
        while not started.has_started():
            time.sleep(0.05)
        assert started.process
        yield started.process
    finally:
        started.stop()


@contextlib.contextmanager
def private_redis(folder: Path) -> Iterator[str]:
    """Yield the URL of a Redis on a free loopback port. It keeps nothing once it stops."""
    port, log = free_port(), folder / "redis.log"
    with child(redis_command(folder, port), log, lambda: b"Ready to accept" in log.read_bytes()):
        yield f"redis://127.0.0.1:{port}/0"


def private_worker(
    url: str, log: Path, *flags: str
) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    command = [*MLXQ, "worker", "--redis", url, *flags]
    return child(command, log, lambda: b" INFO ready: " in log.read_bytes())
