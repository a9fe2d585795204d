"""Running jobs on the workers, for the commands."""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, Self

from celery.exceptions import TaskRevokedError
from celery.result import denied_join_result
from kombu.exceptions import OperationalError
from redis import RedisError

from mlxq.connection import celery_app, check_connection
from mlxq.errors import GaveUp, JobError, SetupError
from mlxq.job import Job
from mlxq.names import QUEUE, TASK, queue_of, worker_name
from mlxq.records import Records
from mlxq.result import Result
from mlxq.settings import Settings

POLL_SECONDS = 0.02


class QueueRunner:
    """Sends every job to workers of one name. On leaving, it revokes those still out."""

    def __init__(
        self, settings: Settings, name: str | None, notify: Callable[[str], None], priority: int = 0
    ) -> None:
        self._app = celery_app(settings)
        check_connection(self._app)
        self._records = Records(self._app.backend)
        self._priority = priority
        self._out: set[str] = set()
        self._name = self._choose(name, notify)

    def submit(self, job: Job) -> Callable[[], Result]:
        job_id = str(uuid.uuid4())
        self._out.add(job_id)
        fields = {**job.model_dump(mode="json", exclude_defaults=True), "on_error": "return"}
        # Celery would subscribe to each result, and complain of each if Redis went away.
        with _connection_errors(), denied_join_result():
            handle = self._app.send_task(
                TASK,
                kwargs=fields,
                task_id=job_id,
                queue=queue_of(self._name),
                priority=self._priority,
                kwargsrepr="{...}",  # Keeps the prompt out of Flower.
            )
        return lambda: self._collect(handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._out:
            with contextlib.suppress(RedisError, OperationalError):
                # The keys hold even if no worker is up to hear the broadcast.
                self._records.revoke(self._records.stop_keys(self._out))
                self._app.control.revoke(list(self._out))
        self._app.close()

    def _collect(self, handle: Any) -> Result:
        with _connection_errors():
            while not handle.ready():
                time.sleep(POLL_SECONDS)
            value = handle.result
            handle.forget()
        self._out.remove(handle.id)
        if isinstance(value, TaskRevokedError):
            return Result(id=handle.id, model=self._name, finish_reason="revoked")
        if isinstance(value, Exception):
            return Result.refusal(handle.id, self._name, JobError("engine_error", repr(value)))
        return Result.model_validate(value)

    def _choose(self, name: str | None, notify: Callable[[str], None]) -> str:
        listening = self._listening()
        if name is None and not listening:
            notify("No worker is listening. Waiting for one: start it with `mlxq worker`.")
            while not listening:
                listening = self._listening()
        if name is None:
            if len(listening) > 1:
                names = ", ".join(listening)
                raise SetupError(f"the workers run several models ({names}): choose with --model")
            return listening[0]
        known = self._records.known_names()
        name = name if name in known else worker_name(name)  # A model's id names its workers too.
        if name not in listening:
            if known and name not in known:
                raise SetupError(f"no worker is named {name!r}; the names are {', '.join(known)}")
            notify(f"No worker named {name} is listening. Its jobs wait in the queue.")
        return name

    def _listening(self) -> list[str]:
        with _connection_errors():
            replies = self._app.control.inspect(timeout=1).active_queues() or {}
        queues = {queue["name"] for queues in replies.values() for queue in queues}
        return sorted(q.removeprefix(f"{QUEUE}.") for q in queues if q.startswith(f"{QUEUE}."))


@contextlib.contextmanager
def _connection_errors() -> Iterator[None]:
    try:
        yield
    except (RedisError, OperationalError) as error:
        raise GaveUp(f"lost the connection to Redis: {error.__cause__ or error}") from None
