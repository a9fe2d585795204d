"""A worker's life: listen, load, serve, drain."""

import gc
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from redis import RedisError

from mlxq.broker import Broker
from mlxq.connection import celery_app, check_connection, ways_to_forget, wiring_of
from mlxq.errors import SetupError
from mlxq.names import QUEUE, queue_of, worker_name
from mlxq.outage import Outages
from mlxq.records import Records
from mlxq.settings import Settings
from mlxq_worker.consumer.attempt import Services
from mlxq_worker.consumer.backend import Backend
from mlxq_worker.consumer.control import Commands
from mlxq_worker.consumer.gate import Gate
from mlxq_worker.consumer.holdings import Holdings
from mlxq_worker.consumer.intake import Intake
from mlxq_worker.consumer.leases import Leases
from mlxq_worker.consumer.node import Node
from mlxq_worker.consumer.presence import REPORT_SECONDS, Presence
from mlxq_worker.consumer.reports import Reports
from mlxq_worker.consumer.states import States
from mlxq_worker.consumer.transport import replace_transport
from mlxq_worker.engine.model.device import this_device
from mlxq_worker.engine.options import Options

if TYPE_CHECKING:
    from mlxq_worker.engine.engine import Engine

log = logging.getLogger(__name__)

REVOKE_POLL_SECONDS = 0.5
ANNOUNCE_SECONDS = 600
REFILL_SECONDS = 0.25
HAND_BACK_SECONDS = 5
"""How long a leaving worker waits for a step to end and for Redis. Leases cover the rest."""


class Worker:
    def __init__(self, settings: Settings, options: Options) -> None:
        self._settings = settings
        self._name = options.name or worker_name(options.model or this_device().model)
        self._options = replace(options, name=self._name, refill_seconds=REFILL_SECONDS)
        self._queues = [QUEUE, queue_of(self._name)]
        self._requests_to_leave = 0
        self._has_failed = False

        replace_transport()
        self._app = app = celery_app(settings)
        backend = f"{Backend.__module__}:{Backend.__name__}"
        app.loader.override_backends = {"redis": backend, "rediss": backend}
        app.set_default()
        app.set_current()
        check_connection(app)
        self._outages = Outages()  # The settings are right, so from here on Redis is waited for.
        broker = self._outages.outlast(lambda: Broker(app))
        for way in self._outages.outlast(lambda: ways_to_forget(broker.client())):
            log.warning("%s", way)
        self._leases = Leases(broker, settings.lease)
        self._states = States(app.backend, Records(app.backend))
        self._holdings = Holdings(self._name, self._leases, self._states)
        try:
            self._outages.outlast(self._holdings.renew)
        except RedisError as error:
            raise SetupError(f"Redis did not run mlxq's Lua script: {error}") from None

        Commands(self._holdings, self._queues, self._ask_to_leave).install()
        hostname = f"mlxq-{self._name}-{os.getpid()}@{socket.gethostname()}"
        self._presence = Presence(self._states.records, hostname, self._name, wiring_of(app))
        self._node = Node(app, hostname, self._queues, self._presence.statistics)
        self._reports = Reports(hostname, self._node.send_event, self._presence)

    def run(self) -> int:
        """Serve jobs until told to leave, and return the exit status. Threads are left behind."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._ask_to_leave)
        self._node.start()
        self._repeat(self._holdings.renew, min(1, self._leases.seconds / 10))
        self._repeat(self._holdings.look_for_revokes, REVOKE_POLL_SECONDS)
        self._repeat(self._states.restore_revoked, REVOKE_POLL_SECONDS)
        self._repeat(lambda: self._states.records.announce(self._name), ANNOUNCE_SECONDS)
        self._repeat(self._presence.report, REPORT_SECONDS)
        _wait(lambda: self._node.is_listening or self._must_leave())

        log.info("loading %s; revokes are heard from now on", self._name)
        loading = _in_thread(self._load)
        _wait(lambda: loading.done() or self._must_leave())
        try:
            if not self._must_leave():
                self._serve(loading.result())
        finally:
            _wait(_in_thread(self._presence.leave).done, 1)
        self._node.stop()
        return int(self._has_failed)

    def _load(self) -> "Engine":
        from mlxq_worker.engine.engine import Engine  # It takes seconds, so the node starts first.

        engine = Engine(self._options, on_death=self._fail)
        gc.freeze()  # Each full collection would walk the million objects of the libraries again.
        return engine

    def _serve(self, engine: "Engine") -> None:
        services = Services(
            self._app, engine, self._leases, self._states, self._outages, self._reports, Gate()
        )
        intake = Intake(services, self._holdings, self._node.queues, self._node.rate_limit)
        self._presence.engine = lambda: {"max-concurrency": intake.capacity, **engine.statistics()}
        _wait(_in_thread(self._presence.report).done, 1)
        taking = _in_thread(intake.run)
        message = "ready: %s, up to %d jobs at once, from the queues %s and %s"
        log.info(message, engine.source, engine.max_batch, *self._queues)
        _wait(lambda: taking.done() or self._must_leave())
        if taking.done():
            log.critical("cannot take jobs: %r", taking.exception())
            self._fail()

        def is_empty() -> bool:
            for attempt in self._holdings.attempts():
                attempt.turn_back()
            return taking.done() and not self._holdings

        intake.close()
        _in_thread(self._presence.leave)
        engine.drain()
        if not self._has_failed:
            seconds = self._settings.drain
            log.info("draining for up to %g s; a second signal hands the jobs back now", seconds)
            _wait(lambda: is_empty() or self._requests_to_leave > 1 or self._has_failed, seconds)
        engine.shut_down()
        if not _wait(is_empty, HAND_BACK_SECONDS) and self._holdings:
            log.warning("%d job(s) go back when their leases run out", len(self._holdings))

    def _ask_to_leave(self, *_: object) -> None:
        self._requests_to_leave += 1

    def _fail(self) -> None:
        self._has_failed = True

    def _must_leave(self) -> bool:
        if not self._node.is_alive:
            self._fail()
        return self._has_failed or self._requests_to_leave > 0

    def _repeat(self, duty: Callable[[], None], seconds: float) -> None:
        """Each has its own thread, so that a result backend that hangs does not cost the leases."""

        def repeat() -> None:
            while True:
                try:
                    self._outages.outlast(duty)
                except Exception:
                    log.exception("a periodic call to Redis raised")
                time.sleep(seconds)

        _in_thread(repeat)


def _in_thread(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _wait(condition: Callable[[], bool], seconds: float = float("inf")) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.03)
    return is_met
