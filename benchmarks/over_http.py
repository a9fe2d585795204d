"""What the HTTP API adds, many streams at once, and a live request during a bulk run."""

import asyncio
import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx

from benchmarks import queue_load, through_queue
from benchmarks.report import console, print_table
from benchmarks.workload import Workload
from examples.servers import child
from mlxq_api.processes import free_port

STREAMS = 200
ASK = {"messages": [{"role": "user", "content": "Count to five."}], "max_tokens": 1}
ROUTE = "/v1/chat/completions"


@contextlib.contextmanager
def _api(app: Any) -> Iterator[str]:
    port = free_port()
    command = [sys.executable, "-m", "mlxq_api", "api", "--redis", app.conf.broker_url]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "api.log"
        with child([*command, f"--port={port}"], log, lambda: b"ready:" in log.read_bytes()):
            yield f"http://127.0.0.1:{port}"


def measure(bulk: Workload) -> None:
    with queue_load.tiny_model() as model, through_queue.serving(model) as app, _api(app) as url:
        _added(app, url)
        start = time.perf_counter()
        whole = asyncio.run(_streams(url))
        seconds = time.perf_counter() - start
        console.print(f"{whole} of {STREAMS} streams of 100 tokens were whole, in {seconds:.1f} s.")
    with through_queue.serving(bulk.model) as app, _api(app) as url:
        _during_bulk(app, url, bulk)


def _added(app: Any, url: str) -> None:
    with httpx.Client(base_url=url) as client:
        ways: dict[str, Callable[[], object]] = {
            "Celery": lambda: through_queue.send(app, ASK).get(),
            "HTTP": lambda: client.post(ROUTE, json=ASK).raise_for_status(),
        }
        times: dict[str, list[float]] = {name: [] for name in ways}
        for turn in range(100):
            for name, ask in ways.items():
                time.sleep(0.05 + turn / 5000)  # So that jobs fall all over the worker's poll.
                start = time.perf_counter()
                ask()
                times[name].append((time.perf_counter() - start) * 1e3)
    rows = [
        [name, f"{statistics.median(each):.0f}", f"{statistics.quantiles(each, n=20)[-1]:.0f}"]
        for name, each in times.items()
    ]
    print_table(["One token from a tiny model", "median ms", "95th percentile"], rows)


async def _streams(url: str) -> int:
    ask = {**ASK, "max_tokens": 100, "logit_bias": {"2": -100}, "stream": True}

    async def is_whole(client: httpx.AsyncClient) -> bool:
        async with client.stream("POST", ROUTE, json=ask) as reply:
            *_, last, done = [line[6:] async for line in reply.aiter_lines() if line[:5] == "data:"]
        return done == "[DONE]" and json.loads(last)["choices"][0]["finish_reason"] == "length"

    limits = httpx.Limits(max_connections=STREAMS)
    async with httpx.AsyncClient(base_url=url, limits=limits, timeout=600) as client:
        return sum(await asyncio.gather(*(is_whole(client) for _ in range(STREAMS))))


def _during_bulk(app: Any, url: str, bulk: Workload) -> None:
    handles = [through_queue.send(app, job, priority=9) for job in bulk.jobs]
    handles[0].get()
    times = []
    for _ in range(10):
        time.sleep(1)
        start = time.perf_counter()
        httpx.post(url + ROUTE, json=ASK, timeout=600).raise_for_status()
        times.append(time.perf_counter() - start)
    left = sum(not handle.ready() for handle in handles)
    console.print(
        f"With {left:,} bulk jobs or more ahead of it, a live request of one token took "
        f"{statistics.median(times):.1f} s (the median of 10; the slowest {max(times):.1f} s)."
    )
