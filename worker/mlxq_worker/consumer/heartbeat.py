"""This worker's report in Redis, from which producers learn that it is alive and how busy."""

import copy
import itertools
import os
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil

from mlxq.result import Timing
from mlxq.store.controls import Controls
from mlxq.store.retry import retry_on_outage
from mlxq.store.workers import Report, WorkerRegister

HEARTBEAT_SECONDS = 2
BOUNDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, float("inf"))
_RATES = {"jobs": "jobs_per_second", "generated_tokens": "tokens_per_second"}


def claim_hostname(workers: WorkerRegister, name: str, **identity: Any) -> Report:
    """Claim the first hostname that is free, so that a restarted worker gets its own again.

    Return the worker's first report. `identity` has the fields that never change.
    """
    identity |= {"name": name, "pid": os.getpid(), "booted_at": psutil.boot_time()}
    hostnames = (f"mlxq-{name}-{number}@{socket.gethostname()}" for number in itertools.count(1))
    reports = (Report(hostname=each, state="loading", task="", **identity) for each in hostnames)
    return next(
        each for each in reports if retry_on_outage(partial(workers.claim, each, has_exited))
    )


class Heartbeat:
    def __init__(
        self,
        identity: Report,
        store: Callable[[Report], object],
        remove: Callable[[Report], object] = lambda report: None,
    ) -> None:
        self.identity, self._store, self._remove = identity, store, remove
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._endings: Counter[str] = Counter()
        names = (*map(str, BOUNDS), "sum")
        self._latencies = {kind: dict.fromkeys(names, 0.0) for kind in Timing.model_fields}
        self._history: deque[tuple[float, dict[str, Any]]] = deque(maxlen=6)
        self._has_left = False
        self.kind = ""
        self.fingerprint: str | None = None
        self.waits_for: dict[str, str] = {}
        self.controls: Callable[[], Controls] = Controls
        self.engine: Callable[[], dict[str, Any]] | None = None
        """Returns the engine's statistics. It is None until the model has loaded."""

    def count(self, outcome: str, timing: Timing) -> None:
        with self._lock:
            self._endings[outcome] += 1
            for kind, seconds in vars(timing).items():
                if seconds:
                    histogram = self._latencies[kind]
                    histogram["sum"] += seconds
                    for bound in BOUNDS:
                        histogram[str(bound)] += seconds <= bound

    def statistics(self) -> dict[str, Any]:
        """Return the engine's statistics, with its rates over the last few reports."""
        if self.engine is None:
            return {"loading": self.identity.name}
        now = self.engine()
        since, then = self._history[0] if self._history else (0, now)
        seconds = max(time.monotonic() - since, HEARTBEAT_SECONDS)
        rates = {rate: round((now[n] - then[n]) / seconds, 2) for n, rate in _RATES.items()}
        # Flower shows them in this order.
        first = {name: now[name] for name in ("model", "running", "waiting")} | rates
        first["cache_hit_rate"] = round(now["cached_tokens"] / max(1, now["prompt_tokens"]), 3)
        first["memory"] = f"{now['mlx_bytes'] / 1e9:.2f} GB"
        return first | now

    def describe(self) -> Report:
        statistics = self.statistics()
        if self.engine and "loading" not in statistics:
            self._history.append((time.monotonic(), statistics))
        with self._lock:
            counts = {"endings": dict(self._endings), "latencies": copy.deepcopy(self._latencies)}
        state = "loading" if "loading" in statistics else "ready"
        model = {"task": self.kind, "fingerprint": self.fingerprint, "waits_for": self.waits_for}
        now = {"state": state, "statistics": statistics, "controls": self.controls()}
        return self.identity.model_copy(update=now | model | counts)

    def report(self) -> Report:
        with self._writing:  # So no report is stored after a later one.
            report = self.describe()
            if not self._has_left:
                self._store(report)
        return report

    def leave(self) -> None:
        with self._writing:
            self._has_left = True
            self._remove(self.identity)


def has_exited(other: Report) -> bool:
    """Return whether a report that is still fresh comes from a dead process of this machine."""
    if abs(other.booted_at - psutil.boot_time()) > 2:
        return False
    try:
        return (
            other.pid == os.getpid() or psutil.Process(other.pid).status() == psutil.STATUS_ZOMBIE
        )
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
