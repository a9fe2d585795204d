"""The engine as other threads see it: submit a job, stop an id, read statistics.

One thread loads the model, runs it and frees it. Only Python values cross to the others.
"""

import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Self

import mlx.core as mx

from mlxq.job import Job
from mlxq.names import worker_name
from mlxq.result import Result
from mlxq_worker.engine.check import Checker
from mlxq_worker.engine.grammar.compiler import Compiler
from mlxq_worker.engine.loop import Loop
from mlxq_worker.engine.model.device import this_device
from mlxq_worker.engine.model.loading import device_for, load
from mlxq_worker.engine.model.packed import PackedRunner
from mlxq_worker.engine.options import Options
from mlxq_worker.engine.output.feed import Feed
from mlxq_worker.engine.output.generation import Generation
from mlxq_worker.engine.prepare import Preparer
from mlxq_worker.engine.sequence import Sequence
from mlxq_worker.engine.sizing import limits_for, with_stored_sizes
from mlxq_worker.engine.stops import EngineDied, HandedBack, Reason, Stops

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.5


class Engine:
    def __init__(self, options: Options, on_death: Callable[[], None] = lambda: None) -> None:
        """Load the model, or raise `SetupError`. A crash or a hang later calls `on_death`."""
        self._options = options
        self._on_death = on_death
        self.source = options.model or this_device().model
        self.name = options.name or worker_name(self.source)
        self.max_batch = 0  # It is chosen once the model has loaded.

        self._stops = Stops()
        self._lock = threading.Lock()
        self._live: dict[str, Sequence] = {}
        self._arrived: list[tuple[Sequence, Future[Generation]]] = []
        self._is_closed = False
        self._wake = threading.Event()
        self._step_began: float | None = None
        self._serial = itertools.count()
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
        job: Job,
        priority: int = 0,
        time_limit: float | None = None,
        expires: float | None = None,
        feed: Feed | None = None,
    ) -> Future[Result]:
        """Start a job. The future gives a result for every ending, or raises `HandedBack`."""
        sequence = Sequence(job_id, job, (priority, next(self._serial)), time_limit, expires, feed)
        sequence.future.set_running_or_notify_cancel()  # Only a stop can end it early.
        with self._lock:
            if self._is_closed:
                sequence.future.set_exception(HandedBack("the engine has shut down"))
                return sequence.future
            twin = self._live.get(job_id)
            if twin and not twin.future.done():
                raise ValueError(f"job {job_id} is in the engine already")
            self._live[job_id] = sequence
            if job.check:
                self._checker.submit_given(sequence, job.check)
            else:
                self._enqueue(sequence, self._preparer.start(job, sequence.caller))
        sequence.future.add_done_callback(lambda _: self._forget(sequence))
        return sequence.future

    def stop(self, job_id: str, reason: Reason = "revoked") -> None:
        """End a job at the next step. It need not have been submitted yet."""
        self._stops.set(job_id, reason)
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

    def _enqueue(self, sequence: Sequence, preparing: Future[Generation]) -> None:
        """Pass a sequence to the engine's thread. The caller holds the lock."""
        self._arrived.append((sequence, preparing))
        preparing.add_done_callback(lambda _: self._wake.set())
        self._wake.set()

    def _retry(self, sequence: Sequence) -> None:
        with self._lock:
            if not self._is_closed:
                self._enqueue(sequence, self._preparer.restart(sequence))
                return
        sequence.future.set_exception(HandedBack("the engine has shut down"))

    def _forget(self, sequence: Sequence) -> None:
        with self._lock:
            if self._live.get(sequence.id) is sequence:
                del self._live[sequence.id]

    def _run_and_clean_up(self, loaded: Future[None]) -> None:
        try:
            self._run(loaded)
        finally:
            # Otherwise MLX frees them after `join` has returned, and aborts if Python is exiting.
            mx.clear_streams()

    def _run(self, loaded: Future[None]) -> None:
        try:
            loop = self._load()
        except BaseException as error:
            loaded.set_exception(error)
            return
        self._publish(loop)
        loaded.set_result(None)
        try:
            self._serve(loop)
        except BaseException:
            log.critical("the engine has died, and hands back its jobs", exc_info=True)
            self._die()
        finally:
            loop.close()
            self._preparer.close()
            self._compiler.close()
            del loop
            mx.clear_cache()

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
        for sequence in unfinished:
            with contextlib.suppress(InvalidStateError):
                sequence.future.set_exception(EngineDied("the engine has died"))

    def _load(self) -> Loop:
        options = self._options
        device = with_stored_sizes(device_for(options), options)
        model = load(self.source, options, device)
        limits = limits_for(model, device, options)
        self.max_batch = limits.max_batch
        self._statistics = {
            "model": self.name,
            "path": "packed" if isinstance(model.runner, PackedRunner) else "fallback",
            "max_batch": self.max_batch,
            "step_limit": limits.step_tokens,
            "cache_limit": limits.cache_bytes,
            "prefix_limit": limits.prefix_bytes,
        }
        self._compiler = Compiler(model.vocabulary)
        self._preparer = Preparer(model, self._compiler, limits.cache_bytes, options.forced_text)
        self._checker = Checker(self.name, self._compiler.sandbox, self._retry)
        return Loop(self.name, model, self._checker, self._stops, limits)

    def _serve(self, loop: Loop) -> None:
        while True:
            self._wake.clear()
            with self._lock:
                arrived, self._arrived = self._arrived, []
                is_closed = self._is_closed
            for sequence, preparing in arrived:
                loop.scheduler.add(sequence, preparing)
            self._step_began = time.monotonic()
            is_busy = loop.step()
            self._step_began = None
            self._publish(loop)
            if is_closed and not loop.scheduler.sequences:
                return
            if not is_busy:
                assert not self._statistics["cache_bytes"], "a cache has outlived its sequence"
                # A sequence may be waiting for a reserved slot, which comes free by itself.
                seconds = self._options.refill_seconds if loop.scheduler.sequences else None
                self._wake.wait(seconds or None)

    def _publish(self, loop: Loop) -> None:
        self._statistics = {
            **self._statistics,
            **loop.statistics(),
            "grammar_bytes": self._compiler.nbytes,
            "sandbox_bytes": self._compiler.sandbox.nbytes,
            "mlx_bytes": mx.get_active_memory(),
            "peak_mlx_bytes": mx.get_peak_memory(),
        }
