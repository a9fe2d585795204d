"""Extends `celery.worker` into a node that only sends heartbeats and obeys control commands.

It holds no job, so it can lose its connection and start afresh at no cost.
"""

import logging
import threading
from collections.abc import Callable
from typing import Any

from celery import Celery
from celery.concurrency.base import BasePool
from celery.worker import state as worker_state
from celery.worker.consumer import Consumer
from kombu.transport import TRANSPORT_ALIASES

from mlxq.celery_internals.backend import Backend, BackendBehindSentinels
from mlxq.celery_internals.calls import register_idle_task
from mlxq.celery_internals.transport import SentinelTransport, Transport

log = logging.getLogger(__name__)

RECONNECT_SECONDS = 0.25
STOP_SECONDS = 2


# Celery's heartbeat counts the active tasks. Each needs only an `id` and a `name`.
count_as_active, count_as_done = worker_state.task_accepted, worker_state.task_ready


def extend_celery(app: Celery) -> None:
    """Give the whole process our transport and result backend. Call it before any connection."""
    app.loader.override_backends = {}
    for scheme, transport, backend in (
        ("redis", Transport, Backend),
        ("rediss", Transport, Backend),
        ("sentinel", SentinelTransport, BackendBehindSentinels),
    ):
        TRANSPORT_ALIASES[scheme] = f"{transport.__module__}:{transport.__name__}"
        app.loader.override_backends[scheme] = f"{backend.__module__}:{backend.__name__}"
    app.set_default()
    app.set_current()


class ReconnectingConsumer(Consumer):  # type: ignore[misc]
    def start(self) -> None:
        self.channel_errors = (Exception,)  # Whatever goes wrong, connect again.
        super().start()

    def ensure_connected(self, conn: Any) -> Any:
        """Celery waits up to 30 seconds between tries, and broadcasts are missed meanwhile."""
        return conn.ensure_connection(
            interval_start=RECONNECT_SECONDS, interval_step=0, callback=worker_state.maybe_shutdown
        )

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        log.warning(
            "a broadcast may have been missed. If Redis is up, it may have dropped one for its "
            "size, such as a revoke of over 600,000 ids: send those in parts, or by mlxq's client"
        )
        super().on_connection_error_after_connected(exc)

    def on_close(self) -> None:
        """Keep the active jobs. Celery forgets them, since its own would have been requeued."""


class ReportingPool(BasePool):  # type: ignore[misc]
    """A pool that runs nothing. `inspect stats` and Flower's worker page show its information."""

    statistics: Callable[[], dict[str, Any]] = dict

    def _get_info(self) -> dict[str, Any]:
        return {**super()._get_info(), **self.statistics()}


class Node:
    def __init__(
        self,
        app: Celery,
        hostname: str,
        queues: list[str],
        tasks: list[str],
        statistics: Callable[[], dict[str, Any]],
    ) -> None:
        app.conf.update(worker_send_task_events=True, broker_channel_error_retry=True)
        # This finds in seconds a connection that died while the machine slept.
        app.conf.broker_transport_options["health_check_interval"] = 2
        for name in tasks:
            register_idle_task(app, name)
        self._app = app
        self._is_listening = threading.Event()
        self._controller = app.WorkController(
            hostname=hostname,
            queues=queues,
            pool_cls=ReportingPool,
            consumer_cls=ReconnectingConsumer,
            concurrency=1,
            without_mingle=True,
            without_gossip=True,
            ready_callback=self._on_ready,
        )
        self._controller.pool.statistics = statistics
        self._thread = threading.Thread(target=self._controller.start, name="celery", daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_listening(self) -> bool:
        return self._is_listening.is_set()

    def sends_task_events(self) -> bool:
        """Return False after the command `disable_events`."""
        dispatcher = self._controller.consumer.event_dispatcher
        return not (dispatcher and dispatcher.groups) or "task" in dispatcher.groups

    def stop(self) -> None:
        """Tell the monitors that this worker is offline, if Redis is there to carry the event."""
        self._controller.hub.call_soon(self._leave)
        self._thread.join(STOP_SECONDS)

    def _on_ready(self, consumer: Any) -> None:
        # The loop subscribes to broadcasts in its first turn, before it reads any reply.
        consumer.hub.call_later(0.05, self._is_listening.set)

    def _leave(self) -> None:
        worker_state.should_stop = 0
        worker_state.maybe_shutdown()
