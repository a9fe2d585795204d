"""Putting a worker together."""

import logging
import os
import socket
import warnings
from dataclasses import replace

from celery import Celery, signals
from celery.exceptions import SecurityWarning
from celery.worker import state as worker_state

from mlxq.connection import celery_app, connect
from mlxq.names import QUEUE, TASK, UNACKED_KEY, queue_of
from mlxq.records import Records
from mlxq_worker.consumer.control import replace_commands
from mlxq_worker.consumer.pool import BatchPool
from mlxq_worker.consumer.task import Generate
from mlxq_worker.engine.engine import Engine
from mlxq_worker.engine.options import Options

log = logging.getLogger(__name__)

ANNOUNCE_SECONDS = 600
REFILL_SECONDS = 0.25


def run_worker(url: str, options: Options) -> int:
    """Serve jobs until a signal, and return the exit status."""
    records = Records(connect(url))
    with Engine(replace(options, refill_seconds=REFILL_SECONDS), on_death=_shut_down) as engine:
        app = _make_app(url)
        task = app.register_task(Generate(engine, records))
        signals.task_postrun.connect(task.release_turn, sender=task, weak=False)
        replace_commands()
        records.announce(engine.name)

        queues = [QUEUE, queue_of(engine.name)]

        def ready(**_: object) -> None:
            log.info(
                "ready: %s, up to %d jobs at once, from the queues %s and %s",
                engine.source,
                engine.max_batch,
                *queues,
            )

        signals.worker_ready.connect(ready, weak=False)
        # Logging is set up already, and Celery leaves it alone if this signal is heard.
        signals.setup_logging.connect(lambda **_: None, weak=False)
        # It logs a traceback for each job that is handed back, which the task reports in a line.
        logging.getLogger("celery.app.trace").setLevel(logging.ERROR)
        # Celery's warning about root is for pickle, which this worker never accepts.
        warnings.filterwarnings("ignore", category=SecurityWarning)
        worker = app.Worker(
            hostname=f"mlxq-{engine.name}-{os.getpid()}@{socket.gethostname()}",
            queues=queues,
            pool_cls=BatchPool,
            # A few jobs wait prepared, so that a slot is filled in the step that frees it.
            concurrency=engine.max_batch + max(2, engine.max_batch // 4),
            quiet=True,
            without_mingle=True,
            without_gossip=True,
        )
        worker.timer.call_repeatedly(ANNOUNCE_SECONDS, records.announce, (engine.name,))
        worker.start()
        return 1 if engine.is_dead else 0


def _shut_down() -> None:
    """Never stay up with a dead engine. This is what Celery's own signal handler does."""
    worker_state.should_stop = 1


def _make_app(url: str) -> Celery:
    app = celery_app(url)
    app.conf.update(
        # The default queue stays `celery`, or a chain's next task would come to this worker.
        task_routes={TASK: {"queue": QUEUE}},
        worker_prefetch_multiplier=1,
        worker_send_task_events=True,
        worker_redirect_stdouts=False,
        broker_connection_retry_on_startup=True,
        # Keys of our own, so that the app's workers never restore our jobs, nor we theirs.
        broker_transport_options={
            "unacked_key": UNACKED_KEY,
            "unacked_index_key": f"{UNACKED_KEY}:index",
            "unacked_mutex_key": f"{UNACKED_KEY}:mutex",
        },
        # One connection pool for all the threads. macOS allows a process 256 descriptors.
        result_backend_thread_safe=True,
    )
    return app
