"""Extends `celery.worker`: the part that others see, which sends events and obeys commands.

It holds no job, so it can lose its connection and start afresh at no cost.
"""

import threading
from collections.abc import Callable
from typing import Any

from celery import Celery, Task
from celery.concurrency.base import BasePool
from celery.worker import state as worker_state
from celery.worker.consumer import Consumer

from mlxq.names import TASK
from mlxq.outage import RETRY_SECONDS

EVENT_SECONDS = 0.1
STOP_SECONDS = 2


class Generate(Task):  # type: ignore[misc]
    """Commands such as `time_limit` and `rate_limit` look it up. An `Attempt` does the running."""

    name = TASK
    typing = False


class LastingConsumer(Consumer):  # type: ignore[misc]
    def start(self) -> None:
        self.channel_errors = (Exception,)  # Whatever goes wrong, connect again.
        super().start()

    def ensure_connected(self, conn: Any) -> Any:
        """Celery waits up to 30 seconds between tries, and broadcasts are missed meanwhile."""
        return conn.ensure_connection(
            interval_start=RETRY_SECONDS, interval_step=0, callback=worker_state.maybe_shutdown
        )

    def on_send_event_buffered(self) -> None:
        """Celery wakes its loop to send each event. Here they go out together, on a timer."""

    def on_close(self) -> None:
        """Celery's forgets the requests, whose messages it takes to have gone back."""


class ReportingPool(BasePool):  # type: ignore[misc]
    """It runs nothing. `inspect stats` and Flower's worker page show its information."""

    statistics: Callable[[], dict[str, Any]] = dict

    def _get_info(self) -> dict[str, Any]:
        return {**super()._get_info(), **self.statistics()}


class Node:
    def __init__(
        self,
        app: Celery,
        hostname: str,
        queues: list[str],
        statistics: Callable[[], dict[str, Any]],
    ) -> None:
        app.conf.update(worker_send_task_events=True, broker_channel_error_retry=True)
        # So that a connection that died while the machine slept is found in seconds.
        app.conf.broker_transport_options["health_check_interval"] = 2
        app.register_task(Generate())
        self._app = app
        self._is_listening = threading.Event()
        self._controller = app.WorkController(
            hostname=hostname,
            queues=queues,
            pool_cls=ReportingPool,
            consumer_cls=LastingConsumer,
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

    def queues(self) -> list[str]:
        """Less those that `cancel_consumer` has taken away."""
        return list(self._app.amqp.queues.consume_from)

    def rate_limit(self) -> Any:
        return self._controller.consumer.task_buckets.get(TASK)

    def send_event(self, kind: str, **fields: Any) -> None:
        if dispatcher := self._controller.consumer.event_dispatcher:
            dispatcher.send(kind, **fields)

    def stop(self) -> None:
        """Say goodbye to the monitors, if Redis is there to hear it."""
        self._controller.hub.call_soon(self._leave)
        self._thread.join(STOP_SECONDS)

    def _on_ready(self, consumer: Any) -> None:
        consumer.hub.call_repeatedly(EVENT_SECONDS, consumer._flush_events)
        # The loop subscribes to broadcasts in its first turn, before it reads any reply.
        consumer.hub.call_later(0.05, self._is_listening.set)

    def _leave(self) -> None:
        self._controller.consumer._flush_events()
        worker_state.should_stop = 0
        worker_state.maybe_shutdown()
