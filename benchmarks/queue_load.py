"""What the queue itself costs: jobs a second with next to no model, and memory under a backlog."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from celery import Celery
from celery.result import denied_join_result

from benchmarks import through_queue
from examples.servers import child, private_redis

JOBS = 10_000
BACKLOG = 100_000


@contextlib.contextmanager
def tiny_model(family: str = "llama", layers: str = "2") -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        model = str(Path(folder) / "tiny")
        subprocess.run([sys.executable, "-m", "tests.models", model, family, layers], check=True)
        yield model


def mlxq_rate(model: str) -> float:
    with through_queue.serving(model) as app:
        return _rate(app, JOBS)


def stock_rate() -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        private_redis(Path(folder)) as url,
        Celery(broker=url, backend=url) as app,
        child(
            [sys.executable, "-m", "benchmarks.stock_worker", url],
            Path(folder) / "worker.log",
            lambda: bool(app.control.ping(timeout=0.2)),
        ),
    ):
        return _rate(app, JOBS)


def memory_under_backlog(model: str) -> dict[str, int]:
    with through_queue.serving(model) as app:
        (worker,) = app.control.inspect(timeout=10, limit=1).stats().values()
        size = psutil.Process(worker["pid"]).memory_info
        _rate(app, JOBS // 2)
        sizes = {f"after {JOBS // 2:,} jobs": size().rss}
        last = _fill(app, BACKLOG + 1000)
        while app.backend.client.llen("mlxq") > BACKLOG:
            time.sleep(0.01)
        sizes[f"with {BACKLOG:,} waiting"] = size().rss
        _wait(app, last)
        return {**sizes, "after running them all": size().rss}


def _rate(app: Any, count: int) -> float:
    last = _fill(app, count)
    start = time.perf_counter()
    _wait(app, last)
    return count / (time.perf_counter() - start)


def _fill(app: Any, count: int) -> list[str]:
    """All arrive at once, so the producer takes no core from the worker. Return the last ids."""
    with denied_join_result():
        ids = [
            app.send_task(
                "mlxq.generate", (), {"prompt": f"Job {i}", "max_tokens": 1}, queue="held"
            ).id
            for i in range(count)
        ]
    app.backend.client.rename("held", "mlxq")
    return ids[-200:]


def _wait(app: Any, job_ids: list[str]) -> None:
    for job_id in job_ids:
        while not (result := app.AsyncResult(job_id)).ready():
            time.sleep(0.05)
        result.maybe_throw()
