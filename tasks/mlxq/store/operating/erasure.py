"""Stops a tenant's jobs, and erases a job or a tenant. Each call is safe to repeat."""

import logging
import uuid
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

from mlxq.celery_internals.calls import blank_chord_parts, send_task
from mlxq.errors import JobError
from mlxq.names import ERASE_TASK, MAX_TENANT_LENGTH, RELAY_TASK, valid_name
from mlxq.store import dead_letters
from mlxq.store.message import marks_of, name_in, request_in
from mlxq.store.operating.runs import Runs
from mlxq.store.queued import QueuedMessages, id_marks, queues_for
from mlxq.store.records import Erased
from mlxq.store.states import batches_of
from mlxq.store.store import Store
from mlxq.store.tenants.blanking import blanked, has_text, later_jobs
from mlxq.store.tenants.orders import Orders
from mlxq.store.tenants.rewriting import want_rewrite
from mlxq.tasks import TASKS

log = logging.getLogger(__name__)

MAX_PASSES = 20
MOST_MARKS = 8
"""For more ids than this, every message is decoded."""


class Eraser:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._orders = Orders(store.results)

    def revoke_tenant(self, tenant: str) -> list[str]:
        """Revoke the jobs that are queued or running now, and return their ids."""
        self._orders.give("revoked", checked_tenant(tenant))
        job_ids = self._store.states.records.ids_of(tenant, only_open=True)
        self._store.revoke(job_ids)
        relays = self._store.workers.relay_queues()
        for _ in range(2):  # A message that is requeued meanwhile can slip past one search.
            found = self._messages(also=relays).find(marks_of("tenant", tenant))
            more = {i for request in found for i, own in _jobs_in(request) if own == tenant}
            # An id may be another tenant's, whose job goes on.
            more = {i for i, owner in self._owners(more - job_ids) if owner in (None, tenant)}
            self._store.revoke(more)
            job_ids |= more
        return sorted(job_ids)

    def erase_tenant(self, tenant: str) -> list[str]:
        """Erase all that Redis holds of a tenant's jobs, and return their ids."""
        self._orders.give("erased", checked_tenant(tenant))
        job_ids = {*self.revoke_tenant(tenant), *self._store.states.records.ids_of(tenant)}
        for name, adapter in self._store.adapters.listed().items():
            if adapter.tenant == tenant:  # It can repeat what it was trained on.
                self._store.adapters.delete(name)
        self._erase(job_ids, tenant)
        Runs(self._store).erase(tenant)
        return sorted(job_ids)

    def erase(self, job_ids: Collection[str]) -> None:
        self._erase(set(job_ids), None)

    def queued_tenants(self, job_ids: Collection[str]) -> dict[str, str | None]:
        """Search the broker for these jobs, and return the tenant of each that is there."""
        found = self._messages(scans_for_queues=False).find(_marks(job_ids))
        return {r.id: name_in(r) for r in found if r.id in job_ids and r.task in TASKS}

    def _erase(self, job_ids: set[str], tenant: str | None) -> None:
        store, jobs = self._store, dict[str, Erased]()
        while batches := batches_of(job_ids - jobs.keys()):
            for batch in batches:
                store.states.revoke(batch)
                jobs |= zip(batch, store.states.records.erase(batch), strict=True)
                store.states.revoke(batch)  # Whoever waits for a job needs a state, with no text.
                store.broker.wake(batch)
            job_ids = job_ids | {job.retried_as for job in jobs.values() if job.retried_as}
        for chord in {job.chord for job in jobs.values()} - {""}:
            blank_chord_parts(store.app.backend, chord, job_ids)
        if tenant:
            self._blank(self._messages(), marks_of("tenant", tenant), job_ids)
        elif queued := [job_id for job_id, job in jobs.items() if job.may_be_queued]:
            scans = any(job.on_any_queue for job in jobs.values())
            self._blank(self._messages(scans), _marks(queued), job_ids)
        dead_letters.remove(store.broker, lambda entry: _is_of(entry, job_ids, tenant))
        for queue in store.workers.relay_queues():
            self._blank(QueuedMessages(store.broker, [queue]), [RELAY_TASK], job_ids)
            for batch in batches_of(job_ids):
                self._tell_app(queue, ids=batch)
            if tenant:
                self._tell_app(queue, tenant=tenant)
        for each in [tenant] if tenant else {job.tenant for job in jobs.values()}:
            self._orders.give("uncached", each)
        want_rewrite(store)

    def _blank(self, messages: QueuedMessages, marks: list[str], job_ids: set[str]) -> None:
        """Go on until a whole search finds no text, since a message can move as it is read."""

        def rewrite(raw: bytes, request: Any) -> bytes | None:
            if not has_text(request, job_ids):
                return None
            rewritten.append(request.id)
            return blanked(raw, request, job_ids)

        for _ in range(MAX_PASSES):
            rewritten: list[str] = []
            deque(messages.find(marks, rewrite), maxlen=0)
            if not rewritten:
                return
        log.warning("some messages moved too fast to be erased; a worker drops each as it takes it")

    def _tell_app(self, queue: str, **what: Any) -> None:
        task_id, fields = str(uuid.uuid4()), {"version": 1, **what}
        send_task(
            self._store.app, task_id, ERASE_TASK, queue, {}, kwargs=fields, ignore_result=True
        )

    def _messages(
        self, scans_for_queues: bool = True, also: Collection[str] = ()
    ) -> QueuedMessages:
        queues = {*queues_for(self._store.workers.known_names()), *also}
        broker = self._store.broker
        return QueuedMessages(
            broker, queues | (broker.filled_queues() if scans_for_queues else set())
        )

    def _owners(self, job_ids: set[str]) -> Iterator[tuple[str, str | None]]:
        for batch in batches_of(job_ids):
            for job_id, status in zip(batch, self._store.states.read(batch), strict=True):
                yield job_id, (status.tenant or "") if status.has_owner else None


def checked_tenant(tenant: Any) -> str:
    if (name := valid_name(tenant)) is None:
        message = f"tenant: it must be a name of 1 to {MAX_TENANT_LENGTH} characters"
        raise JobError("invalid_job", message, "tenant")
    return name


def _jobs_in(request: Any) -> Iterator[tuple[str, Any]]:
    """Yield the id and the tenant of a message's own job, and of each job that follows it."""
    if request.task in TASKS:
        yield request.id, name_in(request)
    yield from ((job_id, fields.get("tenant")) for job_id, fields in later_jobs(request))


def _marks(job_ids: Collection[str]) -> list[str]:
    return (
        [mark for each in job_ids for mark in id_marks(each)]
        if len(job_ids) <= MOST_MARKS
        else [""]
    )


def _is_of(entry: dict[str, Any], job_ids: set[str], tenant: str | None) -> bool:
    if entry["id"] in job_ids or not tenant:
        return entry["id"] in job_ids
    # An earlier release did not record the tenant.
    return tenant == (entry.get("tenant") or name_in(request_in(entry["message"].encode(), TASKS)))
