"""Stores a control command for each of a supervisor's models, since an unloaded one hears none."""

from collections.abc import Callable
from typing import Any

from mlxq.celery_internals.commands import Refusal
from mlxq.names import queues_of
from mlxq.store.retry import ignoring_outages
from mlxq.store.store import Store
from mlxq.store.workers import Report
from mlxq.tasks import TASKS
from mlxq_worker.consumer.controls import WorkerControls


class EveryModelsControls:
    def __init__(self, store: Store, models: list[Report]) -> None:
        self._models = {
            model.name: WorkerControls(
                store.app,
                store.controls,
                model.hostname,
                queues_of(model.names, model.named_only),
                list(TASKS),
            )
            for model in models
        }

    def queues(self) -> list[str]:
        with ignoring_outages():
            for controls in self._models.values():
                controls.refresh()
        return sorted({queue for each in self._models.values() for queue in each.queues()})

    def add_consumer(self, queue: str) -> str:
        return self._tell(lambda model: model.add_consumer(queue))

    def cancel_consumer(self, queue: str) -> str:
        return self._tell(lambda model: model.cancel_consumer(queue))

    def rate_limit(self, task: str, given: Any) -> str:
        return self._tell(lambda model: model.rate_limit(task, given))

    def time_limit(self, task: str, soft: Any, hard: Any) -> str:
        return self._tell(lambda model: model.time_limit(task, soft, hard))

    def _tell(self, command: Callable[[WorkerControls], str]) -> str:
        replies, refusals = [], []
        for name, controls in self._models.items():
            try:
                replies.append(f"{name}: {command(controls)}")
            except Refusal as refusal:
                refusals.append(refusal)
        if not replies:
            raise refusals[0]
        return "; ".join(replies)
