"""The process of one loaded model, from both ends of its pipe.

It imports the engine as it starts and then waits for its task, so a spare one makes a switch quick.
"""

import contextlib
import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from mlxq.errors import SetupError
from mlxq.settings import Settings
from mlxq.store.workers import Report
from mlxq_worker.consumer.threads import in_thread
from mlxq_worker.consumer.worker import Worker
from mlxq_worker.engine.options import Options

log = logging.getLogger(__name__)

CONTEXT: Any = multiprocessing.get_context("spawn")
"""Metal does not survive a fork."""
LOAD_SECONDS = 0.1


class Serve(NamedTuple):
    settings: Settings
    options: Options
    identity: Report


class Weigh(NamedTuple):
    models: dict[str, Options]


class Weighed(NamedTuple):
    """What is known of a model without loading it."""

    name: str
    kind: str
    fingerprint: str
    weights: int
    device_memory: int


class CannotLoad(NamedTuple):
    name: str
    cause: str


class Child:
    """The supervisor's end."""

    def __init__(self, set_up: Callable[[], None]) -> None:
        """The child calls `set_up` first, for its log."""
        self._pipe, theirs = CONTEXT.Pipe()
        self._process = CONTEXT.Process(target=_main, args=(theirs, set_up))
        self._process.start()
        self.pid: int = self._process.pid
        theirs.close()

    @property
    def exit_status(self) -> int | None:
        """It is None until the process is gone, and its memory with it."""
        status: int | None = self._process.exitcode
        return status

    def send(self, task: Serve | Weigh | None) -> None:
        """None asks it to exit, as a signal would."""
        with contextlib.suppress(OSError):
            self._pipe.send(task)

    def news(self) -> Iterator[Any]:
        with contextlib.suppress(EOFError, OSError):
            while self._pipe.poll():
                yield self._pipe.recv()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.join()
        self._pipe.close()


class _Line:
    """The child's end."""

    def __init__(self, pipe: Connection, identity: Report) -> None:
        self.identity, self._pipe, self._lock = identity, pipe, threading.Lock()

    def report(self, report: Any) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._pipe.send(report)


def _main(pipe: Connection, set_up: Callable[[], None]) -> None:
    os.setpgrp()  # Ctrl-C reaches the supervisor alone, which stops its children in order.
    set_up()
    import mlxq_worker.engine.opening  # noqa: F401

    status = 0
    try:
        match pipe.recv():
            case Serve() as task:
                status = _serve(pipe, task)
            case Weigh(models):
                in_thread(lambda: (pipe.poll(None), os._exit(0)))  # A download may take long.
                for name, options in models.items():
                    pipe.send(_weighed(name, options))
    except (EOFError, BrokenPipeError, ConnectionResetError):
        pass
    os._exit(status)  # A thread that loads a model aborts if Python shuts down.


def _serve(pipe: Connection, task: Serve) -> int:
    line = _Line(pipe, task.identity)
    worker = Worker(task.settings, task.options, line)
    delivery = worker.delivery

    def obey() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                pipe.recv()
                delivery.ask_to_exit()
        # The supervisor is dead. The next one needs this memory, so the jobs go back at once.
        delivery.requests_to_exit += 2
        time.sleep(task.settings.stop_seconds)
        os._exit(1)

    def report_load() -> None:
        while True:
            line.report(delivery.in_flight.sample())
            time.sleep(LOAD_SECONDS)

    in_thread(obey)
    in_thread(report_load)
    try:
        return worker.run()
    except Exception as error:
        line.report(CannotLoad(task.identity.name, _cause(error)))
        return 2


def _weighed(name: str, options: Options) -> Weighed | CannotLoad:
    from mlxq_worker.engine.model.device import this_device
    from mlxq_worker.engine.model.fingerprint import fingerprint_of
    from mlxq_worker.engine.opening import weigh_model

    try:
        kind, weights = weigh_model(options)
        fingerprint = fingerprint_of(str(options.model), None)
    except Exception as error:
        return CannotLoad(name, _cause(error))
    return Weighed(name, kind, fingerprint, weights, this_device().memory)


def _cause(error: Exception) -> str:
    if isinstance(error, SetupError):
        return str(error)
    log.error("loading a model raised", exc_info=error)
    return f"loading it raised {type(error).__name__}: {error!s:.300}"
