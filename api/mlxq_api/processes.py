"""A private Redis and a worker as child processes, stopped again on the way out."""

import contextlib
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from redis import Redis, RedisError

from mlxq.errors import SetupError


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port: int = listener.getsockname()[1]
        return port


@contextlib.contextmanager
def child(
    command: list[str], log: Path, is_ready: Callable[[], bool]
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a process with its output in `log`, and wait until it is ready."""
    with log.open("wb") as output:
        # A session of its own keeps Ctrl-C from it, so that children stop in the right order.
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        while not is_ready():
            if process.poll() is not None:
                ending = log.read_text(errors="replace")[-2000:]
                raise SetupError(f"{Path(command[0]).name} exited before it was ready:\n{ending}")
            time.sleep(0.05)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(timeout=30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def redis_command(folder: Path, port: int) -> list[str]:
    if (server := shutil.which("redis-server")) is None:
        raise SetupError("install Redis: `brew install redis`, or `apt-get install redis-server`")
    return [server, "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder), "--save", ""]


@contextlib.contextmanager
def private_redis(folder: Path) -> Iterator[str]:
    """The URL of a Redis on a free loopback port. It keeps nothing once it stops."""
    port = free_port()
    url = f"redis://127.0.0.1:{port}/0"

    def answers() -> bool:
        with contextlib.suppress(RedisError), Redis.from_url(url) as client:
            return bool(client.ping())
        return False

    with child(redis_command(folder, port), folder / "redis.log", answers):
        yield url


def private_worker(
    url: str, log: Path, *flags: str
) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "mlxq_api", "worker", "--redis", url, *flags]
    return child(command, log, lambda: b" INFO ready: " in log.read_bytes())
