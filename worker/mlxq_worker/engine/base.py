"""An engine as other threads see it: submit a job, stop an id, read statistics.

One thread loads the model, runs it and frees it. Only Python values cross to the others.
"""

import contextlib
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, ClassVar, Self

import mlx.core as mx

from mlxq.adapters import fingerprint_with
from mlxq.job import AnyJob, wrong_kind
from mlxq.names import worker_name
from mlxq.result import Result
from mlxq_worker.engine.adapters.weights import AdapterSource
from mlxq_worker.engine.model.device import this_device
from mlxq_worker.engine.model.fingerprint import fingerprint_of
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.output.feed import Feed
from mlxq_worker.engine.stops import EngineDied, HandedBack, Reason, Stops

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.5


class _Pending(Future[Result]):
    """Whichever thread ends a job, its result gets the model's fingerprint."""

    def __init__(self, fingerprint: str) -> None:
        super().__init__()
        self._fingerprint = fingerprint

    def set_result(self, result: Result) -> None:
        result.fingerprint = self._fingerprint
        super().set_result(result)


class BaseEngine(ABC):
    kind: ClassVar[str]
    """The kind of its model, as mlxq.tasks names it."""

    def __init__(self, options: Options, on_death: Callable[[], None] = lambda: None) -> None:
        """Load the model, or raise `SetupError`. A crash or a hang later calls `on_death`."""
        self._options = options
        self._on_death = on_death
        self.source = options.model or this_device().model
        self.name = options.name or worker_name(self.source)
        self.fingerprint = fingerprint_of(self.source, options.adapter)
        self.max_batch = 0  # It is chosen once the model has loaded.

        self._stops = Stops()
        self._lock = threading.Lock()
        self._live: dict[str, Future[Result]] = {}
        self._arrived: list[Any] = []
        self._erased: set[str | None] = set()
        self._is_closed = False
        self._wake = threading.Event()
        self._step_began: float | None = None
        self._statistics: dict[str, int | str] = {}

        loaded: Future[None] = Future()
        self._thread = threading.Thread(
            target=self._run_and_clean_up, args=(loaded,), name="mlxq-engine", daemon=True
        )
        self._thread.start()
        if loaded.exception():
            self._thread.join()
        loaded.result()
        self._watchdog = threading.Thread(target=self._watch, name="mlxq-watchdog", daemon=True)
        self._watchdog.start()

    def submit(
        self,
        job_id: str,
        job: AnyJob,
        priority: int = 0,
        time_limit: float | None = None,
        expires: float | None = None,
        feed: Feed | None = None,
        adapter: AdapterSource | None = None,
    ) -> Future[Result]:
        """Start a job. The future gives a result for every ending, or raises `HandedBack`."""
        own = self.fingerprint
        future = _Pending(fingerprint_with(own, adapter.digest) if adapter else own)
        future.set_running_or_notify_cancel()  # Only a stop can end it early.
        if job.task.kind != self.kind:
            future.set_result(
                Result.refusal(job_id, self.name, wrong_kind(job.task.kind, self.name))
            )
            return future
        with self._lock:
            if self._is_closed:
                future.set_exception(HandedBack("the engine has shut down"))
                return future
            if (twin := self._live.get(job_id)) and not twin.done():
                raise ValueError(f"job {job_id} is in the engine already")
            self._live[job_id] = future
            options = {"time_limit": time_limit, "expires": expires, "feed": feed}
            self._accept(job_id, job, priority, future, **options, adapter_source=adapter)
        future.add_done_callback(lambda done: self._forget(job_id, done))
        return future

    def stop(self, job_id: str, reason: Reason = "revoked") -> None:
        """End a job at the next step. It need not have been submitted yet."""
        self._stops.set(job_id, reason)
        self._wake.set()

    def erase(self, tenant: str | None) -> None:
        """Drop, before the next step, all that the caches hold of a tenant's ended jobs."""
        with self._lock:
            self._erased.add(tenant)
        self._wake.set()

    def drain(self) -> None:
        """Hand back the jobs that wait, and let those in the batch go on."""
        self._stops.drain()
        self._wake.set()

    def statistics(self) -> dict[str, int | str]:
        """Return the counts and levels as of the last step."""
        return dict(self._statistics)

    def shut_down(self) -> None:
        """Hand back every unfinished job, at the next step."""
        self._stops.shut_down()
        with self._lock:
            self._is_closed = True
        self._wake.set()

    def close(self) -> None:
        """Shut down, and wait until the model is freed or the engine is found to hang."""
        self.shut_down()
        self._watchdog.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _load(self) -> None:
        """Load the model, and set `max_batch` and the statistics that never change."""

    @abstractmethod
    def _accept(
        self, job_id: str, job: Any, priority: int, future: Future[Result], **options: Any
    ) -> None:
        """Begin the work on a job that needs no model, and `_enqueue` it. The lock is held."""

    @abstractmethod
    def _step(self, arrived: list[Any]) -> float | None:
        """Take in what was enqueued, and run a step.

        Return how long to wait for news before the next: 0 if there is work, or None for no limit.
        """

    @abstractmethod
    def _levels(self) -> dict[str, int]:
        """Return the statistics that change, with `running` and `waiting` among them."""

    @abstractmethod
    def _erase(self, tenant: str | None) -> None: ...

    @abstractmethod
    def _free(self) -> None: ...

    def _enqueue(self, job: Any, preparing: Future[Any]) -> None:
        """Pass a job to the engine's thread. The caller holds the lock."""
        self._arrived.append((job, preparing))
        preparing.add_done_callback(lambda _: self._wake.set())
        self._wake.set()

    def _forget(self, job_id: str, future: Future[Result]) -> None:
        with self._lock:
            if self._live.get(job_id) is future:
                del self._live[job_id]

    def _run_and_clean_up(self, loaded: Future[None]) -> None:
        try:
            self._run(loaded)
        finally:
            # Otherwise MLX frees them after `join` has returned, and aborts if Python is exiting.
            mx.clear_streams()

    def _run(self, loaded: Future[None]) -> None:
        try:
            self._load()
        except BaseException as error:
            loaded.set_exception(error)
            return
        self._publish()
        loaded.set_result(None)
        try:
            self._serve()
        except BaseException:
            log.critical("the engine has died, and hands back its jobs", exc_info=True)
            self._die()
        finally:
            self._free()
            mx.clear_cache()

    def _serve(self) -> None:
        while True:
            self._wake.clear()
            with self._lock:
                arrived, self._arrived = self._arrived, []
                erased, self._erased = self._erased, set()
                is_closed = self._is_closed
            for tenant in erased:
                self._erase(tenant)
            self._step_began = time.monotonic()
            pause = self._step(arrived)
            self._step_began = None
            self._publish()
            if is_closed and not (self._statistics["running"] or self._statistics["waiting"]):
                return
            if pause != 0:
                self._wake.wait(pause)

    def _watch(self) -> None:
        """Detect a hung step. It counts ticks, as the clock runs on while the machine sleeps."""
        step, seconds = None, 0.0
        while self._thread.is_alive():
            self._thread.join(WATCH_SECONDS)
            began = self._step_began
            step, seconds = began, seconds + WATCH_SECONDS if began and began == step else 0
            if seconds >= self._options.step_timeout:
                log.critical("the engine has hung for %d s, and hands back its jobs", seconds)
                self._die()
                return

    def _die(self) -> None:
        self._on_death()
        with self._lock:
            self._is_closed = True
            unfinished = list(self._live.values())
        for future in unfinished:
            with contextlib.suppress(InvalidStateError):
                future.set_exception(EngineDied("the engine has died"))

    def _publish(self) -> None:
        memory = {"mlx_bytes": mx.get_active_memory(), "peak_mlx_bytes": mx.get_peak_memory()}
        self._statistics = {**self._statistics, **self._levels(), **memory}
