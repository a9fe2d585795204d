"""Takes the messages that need no loaded model. It forwards some, and fails the others."""

import contextlib
import json
import math
import time
from typing import Any

from mlxq.errors import JobError
from mlxq.job import wrong_kind
from mlxq.names import QUEUE, queue_of, queue_of_kind, worker_name
from mlxq.result import Result
from mlxq.store.leases import Lease
from mlxq.store.message import name_in
from mlxq.store.retry import retry_on_outage
from mlxq.store.store import Store
from mlxq.store.streams import StreamWriter
from mlxq.tasks import DECLARED, EXTRACT, Task
from mlxq_worker.consumer.handler import Forward, TaskCall
from mlxq_worker.consumer.handlers.routing import unknown_model
from mlxq_worker.consumer.on_demand.model import Model

FRESH_SECONDS = 1
_TASKS = {task.name: task for task in DECLARED}


class Router:
    """It moves the shared queue's jobs to their models' queues, which show what to load."""

    held_until = 1e12
    """It answers no job, so no sleep can make it answer with other weights than hold a name."""

    def __init__(self, store: Store, models: list[Model]) -> None:
        self._store, self._models = store, models
        self._names: list[str] = []
        self._read_at = -math.inf
        self.doomed: list[str] = []
        """The queues of the models that cannot load, unless another worker reads them too."""

    def readable(self, queues: list[str]) -> list[str]:
        is_shared = QUEUE in queues and any(model.is_default for model in self._models)
        return [QUEUE] * is_shared + self.doomed

    def route(self, lease: Lease, request: Any) -> str | None:
        """Return None for a job that has to fail here."""
        if lease.queue != QUEUE:
            return None
        try:
            return self.queue_for(_TASKS[request.task], request.kwargs, name_in(request))
        except JobError:
            return None

    def queue_for(self, task: Task, fields: dict[str, Any], tenant: str | None) -> str:
        if isinstance(model := fields.get("model"), str):
            if not self._is_known(model):
                raise unknown_model(model, self._names)
            return queue_of(model)
        if (model := self._implied_model(task, fields, tenant)) and self._is_known(model):
            return queue_of(model)
        is_ours = any(each.kind == task.kind and each.is_default for each in self._models)
        if not (is_ours or self._store.workers.may_serve(task.kind)):
            raise wrong_kind(task.kind, self._models[0].name)
        return queue_of_kind(task.kind)

    def failure_on(self, queue: str) -> JobError | None:
        for model in self._models:
            if queue in self.doomed and queue in model.queues() and (cause := model.problem):
                return JobError("load_failed", f"the model {model.name} cannot load: {cause}")
        return None

    def _implied_model(self, task: Task, fields: dict[str, Any], tenant: str | None) -> str | None:
        """A recipe or an adapter may name the model. A worker reports what is wrong with them."""
        recipe = fields.get("recipe") if task is EXTRACT else None
        with contextlib.suppress(JobError, UnicodeError):
            if isinstance(recipe, str):
                recipe = json.loads(self._store.recipes.find(recipe).json)
            own = recipe if isinstance(recipe, dict) else {}
            if isinstance(model := own.get("model"), str) and "\0" not in model:
                return model if self._is_known(model) else worker_name(model)
            if isinstance(adapter := fields.get("adapter") or own.get("adapter"), str):
                return self._store.adapters.find(adapter, tenant).description.model
        return None

    def _is_known(self, name: str) -> bool:
        if name not in self._names or time.monotonic() - self._read_at > FRESH_SECONDS:
            self._names, self._read_at = self._store.workers.known_names(), time.monotonic()
        return name in self._names


class Refuser:
    """The handler of one task, for the jobs that the router has not forwarded."""

    def __init__(self, task: Task, router: Router, store: Store) -> None:
        self._task, self._router, self._store = task, router, store

    def run(self, call: TaskCall) -> Result:
        queue, named = call.queue, call.kwargs.get("model")
        try:
            if queue == QUEUE or isinstance(named, str):
                queue = retry_on_outage(
                    lambda: self._router.queue_for(self._task, call.kwargs, None)
                )
            raise self._router.failure_on(queue) or Forward(queue)
        except JobError as error:
            return Result.refusal(
                call.id,
                named if error.code == "load_failed" and isinstance(named, str) else "",
                error,
            )

    def ended(self, job_id: str, kwargs: dict[str, Any], state: str) -> None:
        if kwargs.get("stream", self._task is EXTRACT) is True:
            StreamWriter(self._store.results, job_id).end(state)
