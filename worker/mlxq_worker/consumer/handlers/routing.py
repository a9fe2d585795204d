"""Decides whether a job is this worker's to run, another's, or nobody's."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlxq.errors import JobError
from mlxq.extras import has_extra
from mlxq.job import AnyJob, wrong_kind
from mlxq.names import for_documents, queue_of, queue_of_kind
from mlxq.store.retry import retry_on_outage
from mlxq.store.store import Store
from mlxq_worker.consumer.handler import Forward
from mlxq_worker.engine.adapters.weights import AdapterSource

if TYPE_CHECKING:
    from mlxq_worker.engine.base import BaseEngine


@dataclass(frozen=True)
class Routing:
    store: Store
    names: list[str]
    """The names that this worker holds."""
    engine: "BaseEngine"

    def check(self, job: AnyJob) -> None:
        """Raise `Forward` if the job is for other workers, or `JobError` if there are none."""
        if job.model is not None and job.model not in self.names:
            known = retry_on_outage(self.store.workers.known_names)
            if job.model in known:
                raise Forward(queue_of(job.model))
            raise unknown_model(job.model, known)
        if job.task.kind != self.engine.kind:
            if job.model is None and retry_on_outage(
                lambda: self.store.workers.may_serve(job.task.kind)
            ):
                raise Forward(queue_of_kind(job.task.kind))
            raise wrong_kind(job.task.kind, self.engine.name)

    def adapter_for(self, job: AnyJob, named: str | None) -> AdapterSource | None:
        """Find a job's adapter. A job that names no model goes to the one it was trained on."""
        if not named:
            return None
        adapters = self.store.adapters
        pushed = retry_on_outage(lambda: adapters.find(named, job.tenant))
        model = pushed.description.model
        is_for_others = model and job.model is None and model not in self.names
        if model and is_for_others and model in retry_on_outage(self.store.workers.known_names):
            raise Forward(queue_of(model))
        return AdapterSource(*pushed, lambda: retry_on_outage(lambda: adapters.read(pushed)))

    def require_converter(self) -> None:
        """Without the `documents` extra, leave the job to a worker of this model that has it."""
        if _can_convert():
            return
        for name in list(self.names):
            if retry_on_outage(functools.partial(self.store.workers.has_converter, name)):
                raise Forward(for_documents(queue_of(name)))
        message = f"no worker named {self.engine.name} has the documents extra; install it on one"
        raise JobError("document_unreadable", message)


def unknown_model(name: str, known: list[str]) -> JobError:
    message = f"model: no worker is named {name!r:.300}; the names are {', '.join(known)}"
    return JobError("wrong_model", message)


@functools.cache
def _can_convert() -> bool:
    return has_extra("documents")
