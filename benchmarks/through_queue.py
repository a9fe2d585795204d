"""mlxq as a producer sees it: plain Celery, a real Redis and a real worker."""

import contextlib
import gc
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from celery import Celery
from celery.exceptions import TaskRevokedError

from benchmarks.workload import WARM_UP, Measurement, Workload, rss_bytes
from examples.servers import private_redis, private_worker

UNTUNED = "mlxq, CPU tuning off"
ENDLESS = {"prompt": "Write a long story.", "regex": "[a-z ]+\\x01", "max_tokens": 4000}


@contextlib.contextmanager
def serving(model: str, *flags: str) -> Iterator[Any]:
    """A producer's app, with a warm worker behind it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        private_redis(Path(folder)) as url,
        private_worker(url, Path(folder) / "worker.log", "--model", model, *flags),
        Celery(broker=url, backend=url) as app,
    ):
        send(app, WARM_UP).get()  # An embedding model refuses it, and has warmed itself.
        yield app
        gc.collect()  # A result unsubscribes when it is freed, which needs Redis still up.


def tuned_and_not(workload: Workload) -> dict[str, Measurement]:
    return {
        "mlxq": on_new_worker(workload),
        UNTUNED: on_new_worker(workload, "--without", "cpu_tuning"),
    }


def on_new_worker(workload: Workload, *flags: str) -> Measurement:
    with serving(workload.model, *flags) as app:
        return measure(app, workload)


def send(app: Any, job: dict[str, Any], priority: int = 0) -> Any:
    return app.send_task(
        "mlxq.generate", kwargs={**job, "on_error": "return"}, queue="mlxq", priority=priority
    )


def measure(app: Any, workload: Workload) -> Measurement:
    before = statistics_of(app)["pool"]
    start = time.perf_counter()
    if workload.one_at_a_time:
        results = [send(app, job).get() for job in workload.jobs]
    else:
        results = [handle.get() for handle in [send(app, job) for job in workload.jobs]]
    seconds = time.perf_counter() - start
    worker = statistics_of(app)
    timings = [result["timing"] for result in results]
    counts = {key: worker["pool"][key] for key in ("cache_bytes", "prefix_bytes", "sandbox_bytes")}
    for key in ("steps", "computed_tokens", "sampled_tokens", "drafted_tokens", "accepted_tokens"):
        counts[key] = worker["pool"].get(key, 0) - before.get(
            key, 0
        )  # An earlier commit has fewer.
    redis = app.backend.client.info("memory")["used_memory_rss"]
    return Measurement(
        seconds=seconds,
        texts=[result["text"] for result in results],
        tokens=sum(result["usage"]["completion_tokens"] for result in results),
        peak_rss=rss_bytes(worker["rusage"]["maxrss"]) + redis,
        peak_mlx=worker["pool"]["peak_mlx_bytes"],
        decoding=sum(each["total"] - (each["first_token"] or 0) for each in timings),
        counts=counts,
    )


def statistics_of(app: Any) -> Any:
    (worker,) = app.control.inspect(timeout=10, limit=1).stats().values()
    return worker


def queue_delays(app: Any, tries: int = 30) -> list[float]:
    """Seconds from sending a job to having its result, less those that it spent in the engine."""
    delays = []
    for _ in range(tries):
        start = time.perf_counter()
        result = send(app, WARM_UP).get()
        delays.append(time.perf_counter() - start - result["timing"]["total"])
    return delays


def revoke_delays(app: Any, load: list[dict[str, Any]], tries: int = 10) -> list[float]:
    """Seconds from `revoke()` on a job that is generating to its `get()` raising."""
    background = [send(app, job, priority=9) for job in load]
    delays: list[float] = []
    pause = 0.5
    while len(delays) < tries:
        handle = send(app, ENDLESS)
        while handle.state == "PENDING":
            time.sleep(0.01)
        time.sleep(pause + 0.037 * len(delays))  # So that revokes fall all over a step.
        start = time.perf_counter()
        handle.revoke()
        try:
            raise RuntimeError(f"the job ended by itself: {handle.get()['error']}")
        except TaskRevokedError as revoked:
            if revoked.args[1]["text"]:
                delays.append(time.perf_counter() - start)
            else:
                pause *= 1.5  # It was still waiting for a slot, which is the easy case.
    if background and background[-1].ready():
        raise RuntimeError("the background jobs ran out before the revokes did")
    for handle in background:
        handle.revoke()
    return delays
