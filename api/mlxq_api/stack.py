"""What `mlxq up` runs."""

import contextlib
import fcntl
import json
import os
import secrets
import shlex
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from mlxq.connection import celery_app
from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq.outage import is_outage
from mlxq.records import Records
from mlxq.settings import Settings
from mlxq_api.processes import free_port, redis_command
from mlxq_api.supervisor import Part

_MLXQ = [sys.executable, "-P", "-m", "mlxq_api"]
_APPS_OWN = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")


def run_stack(settings: Settings, folder: Path, *asked: int | None) -> None:
    for extra in ("worker", "api", "flower"):
        require(extra)
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.append(number))

    with _locked(folder), contextlib.ExitStack() as stops:
        redis_port, api_port, flower_port = map(_port, asked, (6379, 8000, 5555))
        url, login = f"redis://127.0.0.1:{redis_port}/0", _login(folder)
        records, began = (
            Records(celery_app(Settings.model_construct(redis_url=url)).backend),
            time.time(),
        )

        def worker_is_ready() -> bool:
            return any(w.state == "ready" and w.time > began for w in records.live_workers())

        private = {"MLXQ_REDIS_URL": url, "MLXQ_RESULT_BACKEND": "", "MLXQ_CELERY_CONFIG": ""}
        ours = settings.variables() | private
        keeping = ["--appendonly", "yes", "--maxmemory-policy", "noeviction"]
        flower = [
            sys.executable,
            "-P",
            "-m",
            "celery",
            "flower",
            "--address=127.0.0.1",
            f"--port={flower_port}",
        ]
        for_flower = {f"CELERY_{name}": url for name in _APPS_OWN} | {"FLOWER_BASIC_AUTH": login}
        redis = Part(
            "Redis",
            [*redis_command(folder, redis_port), *keeping],
            _once_up(records.redis.ping),
            log=folder / "redis.log",
        )
        others = [
            Part("The worker", [*_MLXQ, "worker"], _once_up(worker_is_ready), ours),
            Part(
                "The API",
                [*_MLXQ, "api", f"--port={api_port}"],
                lambda: _listens(api_port),
                ours,
                folder / "api.log",
            ),
            Part(
                "Flower", flower, lambda: _listens(flower_port), for_flower, folder / "flower.log"
            ),
        ]
        for group in ([redis], others):
            for part in group:
                stops.callback(part.stop, lambda: len(signals) > 1)
                part.start()
            while not signals and not all([part.has_started() for part in group]):  # noqa: C419
                time.sleep(0.1)
            if signals:
                return
        print(_greeting(url, api_port, flower_port, login, folder, settings), flush=True)
        while not signals:
            time.sleep(0.1)
            for part in (redis, *others):
                part.revive()


def _greeting(url: str, api: int, flower: int, login: str, folder: Path, settings: Settings) -> str:
    body = json.dumps({"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 30})
    key = ' -H "Authorization: Bearer $MLXQ_API_KEY"' if settings.api_key else ""
    return f"""
mlxq is up. Ctrl-C stops it, and its jobs are kept in {folder}

  Redis   {url}
  API     http://127.0.0.1:{api}/v1
  Flower  http://127.0.0.1:{flower}  (user and password: {login.replace(":", " ")})

Try:
  curl http://127.0.0.1:{api}/v1/chat/completions{key} -d {shlex.quote(body)}
  mlxq status --redis {url}
"""


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SetupError(f"another `mlxq up` is using {folder}; stop it, or give --data") from None
    except OSError as error:
        raise SetupError(f"cannot use {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        os.close(lock)


def _login(folder: Path) -> str:
    """Flower's buttons work only behind one."""
    path = folder / "flower-login"
    path.touch(mode=0o600)
    if not path.read_text():
        path.write_text(f"mlxq:{secrets.token_hex(8)}")
    return path.read_text().strip()


def _port(asked: int | None, usual: int) -> int:
    try:
        socket.create_server(("127.0.0.1", asked or usual)).close()
    except OSError as error:
        if asked:
            raise SetupError(f"cannot use port {asked}: {os.strerror(error.errno or 0)}") from None
        return free_port()
    return asked or usual


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _once_up(ask: Callable[[], object]) -> Callable[[], bool]:
    def answer() -> bool:
        try:
            return bool(ask())
        except Exception as error:
            if not is_outage(error):
                raise
            return False

    return answer
