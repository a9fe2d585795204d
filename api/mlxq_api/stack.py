"""Runs the servers of `mlxq up`."""

import contextlib
import itertools
import json
import secrets
import shlex
import signal
import time
from pathlib import Path

from mlxq.errors import SetupError
from mlxq.extras import require
from mlxq.files import locked_folder
from mlxq.settings import Settings
from mlxq.store.connection import celery_app
from mlxq.store.retry import ignoring_outages
from mlxq.store.store import Store
from mlxq_api.network import answers, is_free, listen
from mlxq_api.processes import MLXQ, Child, free_port, redis_command

_DURABLE = ["--appendonly", "yes", "--maxmemory-policy", "noeviction"]
# Flower answers nobody while it saves its history, which takes longer the more jobs it keeps.
_HISTORY = ["--persistent", "--max-tasks=10000", "--state-save-interval=60000"]
_HOST = "127.0.0.1"
_USUAL_PORTS = (6379, 8000, 5555)


def run_stack(settings: Settings, models: int, folder: Path, *asked_ports: int | None) -> None:
    """Run Redis, a worker, the API and Flower until a signal, and restart any that dies."""
    for extra in ("worker", "api", "flower"):
        require(extra)
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.append(number))

    in_use = f"another `mlxq up` is using {folder}; stop it, or give --data"
    with locked_folder(folder, in_use, mode=0o700), contextlib.ExitStack() as stops:
        redis_port, api_port, flower_port = _ports(asked_ports)
        url, login = f"redis://127.0.0.1:{redis_port}/0", _login(folder)
        store, began = Store(celery_app(Settings.model_construct(redis_url=url))), time.time()

        def redis_answers(ready_workers: int = 0) -> bool:
            with ignoring_outages():
                ready = [w for w in store.workers.live() if w.state != "loading" and w.time > began]
                return len(ready) >= ready_workers
            return False

        private = {"MLXQ_REDIS_URL": url, "MLXQ_RESULT_BACKEND": "", "MLXQ_CELERY_CONFIG": ""}
        ours = settings.variables() | private
        server = [*redis_command(folder, redis_port), *_DURABLE]
        redis = Child("Redis", server, redis_answers, log=folder / "redis.log")
        flower = Child(
            "Flower",
            [*MLXQ, "flower", f"--port={flower_port}", f"--db={folder / 'flower'}", *_HISTORY],
            lambda: answers(_HOST, flower_port),
            ours | {"FLOWER_BASIC_AUTH": login},
            folder / "flower.log",
        )
        worker = Child("The worker", [*MLXQ, "worker"], lambda: redis_answers(models), ours)
        api = [*MLXQ, "api", f"--port={api_port}", f"--files={settings.files or folder / 'files'}"]
        others = [  # They stop in the reverse order, so Flower sees the worker drain.
            flower,
            worker,
            Child("The API", api, lambda: answers(_HOST, api_port), ours, folder / "api.log"),
        ]
        for group in ([redis], others):
            for child in group:
                stops.callback(child.stop, settings.stop_seconds, lambda: len(signals) > 1)
                child.start()
            while not signals and not all([child.has_started() for child in group]):  # noqa: C419
                time.sleep(0.1)
            if signals:
                return
        print(_greeting(url, api_port, flower_port, login, folder, settings), flush=True)
        while not signals:
            time.sleep(0.1)
            for child in (redis, *others):
                child.restart_if_dead()


def _greeting(url: str, api: int, flower: int, login: str, folder: Path, settings: Settings) -> str:
    body = json.dumps({"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 30})
    key = ' -H "Authorization: Bearer $MLXQ_API_KEY"' if settings.api_key else ""
    return f"""
mlxq is up. Ctrl-C stops it, and its jobs are kept in {folder}

  Redis   {url}
  API     http://127.0.0.1:{api}/v1  (described at /docs)
  Flower  http://127.0.0.1:{flower}  (user and password: {login.replace(":", " ")})

Try:
  curl http://127.0.0.1:{api}/v1/chat/completions{key} -d {shlex.quote(body)}
  mlxq status --redis {url}
"""


def _login(folder: Path) -> str:
    """Return the login for Flower, whose buttons work only if it has one."""
    path = folder / "flower-login"
    path.touch(mode=0o600)
    if not path.read_text():
        path.write_text(f"mlxq:{secrets.token_hex(8)}")
    return path.read_text().strip()


def _ports(asked: tuple[int | None, ...]) -> list[int]:
    """Return the ports of Redis, the API and Flower: as asked, or the usual one, or any other."""
    for port in filter(None, asked):
        if asked.count(port) > 1:
            raise SetupError(f"port {port} is given to two servers, and each needs its own")
        listen(_HOST, port).close()

    def unasked(usual: int) -> int:
        candidates = itertools.chain([usual], iter(free_port, None))
        return next(port for port in candidates if port not in asked and is_free(port))

    return [port or unasked(usual) for port, usual in zip(asked, _USUAL_PORTS, strict=True)]
