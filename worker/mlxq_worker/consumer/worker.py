"""A worker's life: it listens for commands, loads the model, serves jobs, and drains."""

import gc
import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from mlxq.extras import has_extra
from mlxq.names import for_documents, queue_of, queue_of_kind, queues_of, worker_name
from mlxq.settings import Settings
from mlxq.store.diagnosis import wiring_of
from mlxq.store.store import Store
from mlxq.store.tenants.orders import Orders
from mlxq.store.workers import Report
from mlxq_worker.consumer.delivery import (
    ANNOUNCE_SECONDS,
    HAND_BACK_SECONDS,
    POLL_SECONDS,
    Delivery,
)
from mlxq_worker.consumer.handlers import HANDLERS
from mlxq_worker.consumer.heartbeat import HEARTBEAT_SECONDS, Heartbeat, claim_hostname
from mlxq_worker.consumer.intake import Intake
from mlxq_worker.consumer.places import HOLD_SECONDS, Places
from mlxq_worker.consumer.threads import in_thread, repeat, share_heaps, wait_until
from mlxq_worker.engine.options import Options

if TYPE_CHECKING:
    from mlxq_worker.engine.base import BaseEngine

log = logging.getLogger(__name__)

REFILL_SECONDS = 0.25


class Supervised(Protocol):
    """The line to a process that loads models on demand. That one reports and holds the names."""

    identity: Report

    def report(self, report: Report) -> object: ...


def identity_of(store: Store, settings: Settings, source: str) -> dict[str, Any]:
    """Return the fields of a worker's report that never change."""
    name = settings.name or worker_name(source)
    return {
        "name": name,
        "model": " + ".join(worker_name(part) for part in (source, settings.adapter) if part),
        "aliases": [alias for alias in dict.fromkeys(settings.aliases) if alias != name],
        "named_only": settings.named_only,
        "converts": has_extra("documents"),
        "wiring": wiring_of(store),
    }


class Worker:
    def __init__(
        self, settings: Settings, options: Options, supervisor: Supervised | None = None
    ) -> None:
        from mlxq_worker.engine.model.device import this_device  # A supervisor imports no MLX.

        share_heaps()
        source = options.model or this_device().model
        self._settings, self._supervisor = settings, supervisor
        self._name = options.name or worker_name(source)
        self._options = replace(options, name=self._name, refill_seconds=REFILL_SECONDS)
        self.delivery = Delivery(settings, self._name, checks_redis=supervisor is None)
        self._store = store = self.delivery.store
        if supervisor:
            self._heartbeat = Heartbeat(supervisor.identity, supervisor.report)
        else:
            identity = claim_hostname(store.workers, **identity_of(store, settings, source))
            self._heartbeat = Heartbeat(identity, store.workers.report, store.workers.leave)
        self._names = self._heartbeat.identity.names
        self._queues = queues_of(self._names, settings.named_only)

    def run(self) -> int:
        """Serve jobs until told to exit, and return the exit status. Threads are left running."""
        delivery, heartbeat = self.delivery, self._heartbeat
        repeat(
            lambda: delivery.announce(self._names, heartbeat.identity.converts), ANNOUNCE_SECONDS
        )
        own = heartbeat.identity.hostname, self._queues, list(HANDLERS)
        delivery.listen(*own, heartbeat.statistics, heartbeat.count)
        heartbeat.controls = lambda: delivery.controls.current
        delivery.controls.on_change = heartbeat.report
        repeat(heartbeat.report, HEARTBEAT_SECONDS)

        log.info("loading %s; revokes are heard from now on", self._name)
        loading = in_thread(self._load)
        wait_until(lambda: loading.done() or delivery.must_exit())
        try:
            if not delivery.must_exit():
                self._serve(loading.result())
        finally:
            wait_until(in_thread(heartbeat.leave).done, 1)
            delivery.close()
        return int(delivery.has_failed)

    def _look_for_documents(self) -> None:
        """Read the queues that other workers forward documents to, once there are such jobs."""
        unread = {for_documents(queue_of(name)) for name in self._names} - set(self._queues)
        self._queues += (q for q, jobs in self._store.broker.depths(sorted(unread)).items() if jobs)

    def _load(self) -> "BaseEngine":
        from mlxq_worker.engine.opening import open_engine  # It takes seconds, so it comes late.

        engine = open_engine(self._options, on_death=self.delivery.fail)
        gc.freeze()  # Each full collection would walk the million objects of the libraries again.
        # Python spaces full collections by how many objects the last one saw. This resets that.
        gc.collect()
        return engine

    def _serve(self, engine: "BaseEngine") -> None:
        store, delivery, heartbeat = self._store, self.delivery, self._heartbeat
        heartbeat.kind, heartbeat.fingerprint = engine.kind, engine.fingerprint
        places = Places(store.workers, heartbeat, self._names, self._settings.named_only)
        handlers = {task: make(engine, store, places.names) for task, make in HANDLERS.items()}
        services = delivery.services(handlers, engine.fingerprint, engine.erase)
        intake = Intake(services, delivery.in_flight, delivery.controls, places, engine.max_batch)
        queues = delivery.controls.queues()
        wait_until(in_thread(places.hold).done, 1)
        repeat(places.hold, HOLD_SECONDS)
        repeat(_erasing(Orders(store.results), engine), POLL_SECONDS)
        if not self._settings.named_only:
            self._queues.append(queue_of_kind(engine.kind))
            repeat(lambda: store.workers.announce_kind(engine.kind), ANNOUNCE_SECONDS)
        if heartbeat.identity.converts:
            repeat(self._look_for_documents, POLL_SECONDS)
        heartbeat.engine = lambda: {"max-concurrency": intake.capacity, **engine.statistics()}
        wait_until(in_thread(heartbeat.report).done, 1)
        taking = in_thread(intake.run)
        reads = " and ".join(places.readable(queues)) or "no queue yet"
        log.info(
            "ready: %s, up to %d jobs at once, from %s", engine.source, engine.max_batch, reads
        )
        wait_until(lambda: taking.done() or delivery.must_exit())
        if taking.done():
            log.critical("cannot take jobs: %r", taking.exception())
            delivery.fail()
        intake.close()
        wait_until(taking.done, 1)
        wait_until(in_thread(places.stop if self._supervisor else places.leave).done, 1)
        self._drain(engine, taking)

    def _drain(self, engine: "BaseEngine", taking: Future[None]) -> None:
        delivery, in_flight = self.delivery, self.delivery.in_flight

        def is_empty() -> bool:
            for attempt in in_flight.attempts():
                attempt.stop.hand_back_unless_working()
            return taking.done() and not in_flight

        def is_over() -> bool:
            return is_empty() or delivery.requests_to_exit > 1 or delivery.has_failed

        in_thread(self._heartbeat.leave)
        engine.drain()
        if not delivery.has_failed:
            seconds = self._settings.drain
            if not self._supervisor:
                log.info(
                    "draining for up to %g s; a second signal hands the jobs back now", seconds
                )
            wait_until(is_over, seconds)
        engine.shut_down()
        if not wait_until(is_empty, HAND_BACK_SECONDS) and in_flight:
            log.warning("%d job(s) go back when their leases run out", len(in_flight))
        else:
            log.info("stopped: each job has ended, or has gone back to its queue")


def _erasing(orders: Orders, engine: "BaseEngine") -> Callable[[], None]:
    """Return the duty that drops from the engine's caches the tenants whose jobs were erased."""
    latest = 0.0

    def erase() -> None:
        nonlocal latest
        for tenant, given_at in orders.after("uncached", latest).items():
            engine.erase(tenant or None)
            latest = max(latest, given_at)

    return erase
