"""What every process that takes messages has: leases, a Celery node, revokes and their duties."""

import logging
import signal
from collections.abc import Callable
from typing import Any

from mlxq.celery_internals.commands import Commands, Limits
from mlxq.celery_internals.node import Node, extend_celery
from mlxq.settings import Settings
from mlxq.store import dead_letters
from mlxq.store.attempts import Attempts
from mlxq.store.connection import celery_app, check_connection
from mlxq.store.diagnosis import RELAY_QUEUE, durability_problems, wiring_of
from mlxq.store.leases import Leases
from mlxq.store.operating.retries import Retries
from mlxq.store.retry import retry_on_outage
from mlxq.store.store import Store
from mlxq.store.tenants.rewriting import rewrite_if_wanted
from mlxq.store.tenants.sorting import TenantSorter
from mlxq_worker.consumer.attempt import Services
from mlxq_worker.consumer.controls import WorkerControls
from mlxq_worker.consumer.handler import Handler
from mlxq_worker.consumer.in_flight import InFlight
from mlxq_worker.consumer.isolation import Isolation
from mlxq_worker.consumer.monitor import EVENT_SECONDS, Count, Monitor
from mlxq_worker.consumer.revokes import HeardRevokes
from mlxq_worker.consumer.threads import in_thread, repeat, wait_until
from mlxq_worker.consumer.tracing import job_spans

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
"""How often revokes, pauses and controls are read from Redis."""
SORT_SECONDS = 0.05
ANNOUNCE_SECONDS = 10
"""A Redis that has lost its data knows the workers' names again after this long."""
RENEW_REVOKES_SECONDS = 3600
HAND_BACK_SECONDS = 5
"""How long an exiting worker waits for a step to end and for Redis. Leases cover the rest."""


class Delivery:
    def __init__(self, settings: Settings, name: str, checks_redis: bool = True) -> None:
        self._settings, self._name = settings, name
        self.requests_to_exit = 0
        self.has_failed = False
        extend_celery(app := celery_app(settings))
        if checks_redis:  # Once the settings have proved right, an outage is waited for.
            check_connection(app)
        self.store = store = Store(app)
        for problem in retry_on_outage(lambda: durability_problems(store.broker.db)):
            log.log(logging.WARNING if checks_redis else logging.DEBUG, "%s", problem)
        self._leases, self._attempts = Leases(store.broker, settings.lease), Attempts(store.states)
        self._heard = HeardRevokes(name, store.states, self._leases)
        self.in_flight = InFlight(self._leases, self._attempts, self._heard)
        retry_on_outage(self.in_flight.renew_leases)
        self._spans, self._retries = job_spans(), Retries(store)

    def listen(
        self,
        hostname: str,
        queues: list[str],
        tasks: list[str],
        statistics: Callable[[], dict[str, Any]],
        count: Count,
        limits: Limits | None = None,
    ) -> None:
        """Start the node and the duties, and return once revokes are heard. `queues` may grow."""
        store, app = self.store, self.store.app
        self._node = Node(app, hostname, list(queues), tasks, statistics)
        self.controls = WorkerControls(app, store.controls, hostname, queues, tasks)
        retry_on_outage(self.controls.refresh)
        how = self._leases.now, self._node.sends_task_events, self._settings.show_text
        self._monitor = Monitor(app, store.broker, hostname, count, *how)
        limits = limits or self.controls
        Commands(limits, self.in_flight.revoke, self.ask_to_exit, self._active).install()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self.ask_to_exit)
        self._node.start()
        repeat(self.in_flight.renew_leases, min(1, self._leases.seconds / 10))
        repeat(self._heard.store_for_ever, 1)
        repeat(self.in_flight.poll_revokes, POLL_SECONDS)
        repeat(self._attempts.restore_revoked, POLL_SECONDS)
        repeat(self._attempts.record_acks, POLL_SECONDS)
        repeat(self._follow_the_operator, POLL_SECONDS)
        repeat(self._tidy, ANNOUNCE_SECONDS)
        repeat(self._renew_revokes, RENEW_REVOKES_SECONDS)
        repeat(self._monitor.send_events, EVENT_SECONDS)
        sorter = TenantSorter(store.broker, store.states.records, tasks)
        repeat(lambda: sorter.sort(list(queues)), SORT_SECONDS)
        wait_until(lambda: self._node.is_listening or self.must_exit())

    def services(
        self,
        handlers: dict[str, Handler],
        fingerprint: str | None = None,
        erase: Callable[[str | None], None] = lambda tenant: None,
    ) -> Services:
        shared = self._leases, self._attempts, self._monitor, Isolation(), self._spans, erase
        return Services(self._name, fingerprint, self.store.app, handlers, *shared)

    def announce(self, names: list[str], converts: bool) -> None:
        for name in names:
            self.store.workers.announce(name)
            if converts:
                self.store.workers.announce_converter(name)
        if queue := wiring_of(self.store).get(RELAY_QUEUE):
            self.store.workers.announce_relay(queue)

    def close(self) -> None:
        wait_until(in_thread(self._attempts.record_acks).done, 1)
        if not wait_until(self._heard.are_stored, HAND_BACK_SECONDS):
            log.warning("some revokes could not be stored before the exit: send them again")
        self._node.stop()
        if self._spans:
            wait_until(in_thread(self._spans.flush).done, HAND_BACK_SECONDS)

    def ask_to_exit(self, *_: object) -> None:
        self.requests_to_exit += 1

    def fail(self) -> None:
        self.has_failed = True

    def must_exit(self) -> bool:
        if not self._node.is_alive:
            self.fail()
        return self.has_failed or self.requests_to_exit > 0

    def _follow_the_operator(self) -> None:
        self.in_flight.hand_back_paused(self.store.broker.pauses.read())
        self.controls.refresh()

    def _tidy(self) -> None:
        dead_letters.remove_expired(self.store.broker)
        self._retries.free_unwanted()
        rewrite_if_wanted(self.store)

    def _renew_revokes(self) -> None:
        pauses = self.store.broker.pauses.read().values()
        if any(self._leases.now() - since > RENEW_REVOKES_SECONDS for since in pauses):
            self.store.states.renew_revokes()

    def _active(self, safe: bool) -> list[dict[str, Any]]:
        attempts = self.in_flight.attempts()
        return [self._monitor.describe(each.request, each.taken_at, safe) for each in attempts]
