"""Stops a tenant's jobs, and erases a job or a tenant. Each call is safe to repeat."""

import logging
import uuid
from collections.abc import Callable, Collection, Iterator
from typing import Any

from celery import states

from mlxq.celery_internals.calls import blank_chord_part, send_task
from mlxq.errors import JobError
from mlxq.names import ERASE_TASK, MAX_TENANT_LENGTH, RELAY_TASK, TASKS, valid_name
from mlxq.store import dead_letters
from mlxq.store.message import marks_of, name_in, request_in
from mlxq.store.queued import QueuedMessages, id_marks, queues_for
from mlxq.store.states import REVOKE_BATCH
from mlxq.store.store import Store
from mlxq.store.tenants.blanking import BLANK_HEADER, blanked
from mlxq.store.tenants.orders import Orders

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
        for _ in range(2):  # A message that is requeued meanwhile can slip past one search.
            found = self._messages().find(marks_of("tenant"))
            more = {r.id for r in found if r.task in TASKS and name_in(r) == tenant} - job_ids
            # Its id may be another tenant's, whose job goes on.
            more = {i for i, owner in self._owners(more) if owner in (None, tenant)}
            self._store.revoke(more)
            job_ids |= more
        return sorted(job_ids)

    def erase_tenant(self, tenant: str) -> list[str]:
        """Erase all that Redis holds of a tenant's jobs, and return their ids."""
        job_ids = {*self.revoke_tenant(tenant), *self._store.states.records.ids_of(tenant)}
        self._orders.give("erased", tenant)
        self._erase(job_ids, tenant)
        return sorted(job_ids)

    def erase(self, job_ids: Collection[str]) -> None:
        self._erase(set(job_ids), None)

    def find_queued(self, job_id: str) -> Any:
        """Return the request of a job that is on the broker, or None."""
        found = self._messages(scans_for_queues=False).find(id_marks(job_id))
        return next((each for each in found if each.id == job_id and each.task in TASKS), None)

    def _erase(self, job_ids: set[str], tenant: str | None) -> None:
        tenants, may_be_queued = {tenant} if tenant else set(), bool(tenant)
        for batch in _batches(job_ids):
            stored = zip(batch, self._store.states.read_states(batch), strict=True)
            ended = {
                i for i, s in stored if s.name in states.READY_STATES and not s.is_revoke_notice
            }
            self._store.states.revoke(batch)
            for job_id, job in zip(
                batch, self._store.states.records.erase(batch, ended), strict=True
            ):
                tenants.add(job.tenant)
                may_be_queued |= job.may_be_queued
                if job.chord:
                    blank_chord_part(self._store.app.backend, job.chord, job_id)
            self._store.states.revoke(batch)  # A revoked job gets its state back, with no text.

        def is_chosen(request: Any) -> bool:
            is_relayed = request.task == RELAY_TASK and request.kwargs
            return (request.kwargs["request"]["id"] if is_relayed else request.id) in job_ids

        if may_be_queued:
            is_few = len(job_ids) <= MOST_MARKS
            marks = [mark for each in job_ids for mark in id_marks(each)] if is_few else [""]
            self._blank(self._messages(scans_for_queues=bool(tenant)), marks, is_chosen)
        dead_letters.remove(self._store.broker, lambda entry: _is_of(entry, job_ids, tenant))
        for queue in self._store.workers.relay_queues():
            self._blank(QueuedMessages(self._store.broker, [queue]), [RELAY_TASK], is_chosen)
            for batch in _batches(job_ids):
                self._tell_app(queue, ids=batch)
            if tenant:
                self._tell_app(queue, tenant=tenant)
        for each in tenants:
            self._orders.give("uncached", each)

    def _blank(
        self, messages: QueuedMessages, marks: list[str], is_chosen: Callable[[Any], bool]
    ) -> None:
        """Go on until a whole search finds no text, since a message can move as it is read."""

        def has_text(request: Any) -> bool:
            return is_chosen(request) and not request.get(BLANK_HEADER)

        def rewrite(raw: bytes, request: Any) -> bytes | None:
            return blanked(raw, request) if has_text(request) else None

        for _ in range(MAX_PASSES):
            if not sum(map(has_text, messages.find(marks, rewrite))):
                return
        log.warning("some messages moved too fast to be erased; a worker drops each as it takes it")

    def _tell_app(self, queue: str, **what: Any) -> None:
        task_id, fields = str(uuid.uuid4()), {"version": 1, **what}
        send_task(
            self._store.app, task_id, ERASE_TASK, queue, {}, kwargs=fields, ignore_result=True
        )

    def _messages(self, scans_for_queues: bool = True) -> QueuedMessages:
        queues = queues_for(self._store.workers.known_names())
        broker = self._store.broker
        return QueuedMessages(
            broker, queues | (broker.filled_queues() if scans_for_queues else set())
        )

    def _owners(self, job_ids: set[str]) -> Iterator[tuple[str, str | None]]:
        for batch in _batches(job_ids):
            for job_id, status in zip(batch, self._store.states.read(batch), strict=True):
                yield job_id, (status.tenant or "") if status.is_ours else None


def checked_tenant(tenant: Any) -> str:
    if (name := valid_name(tenant)) is None:
        message = f"tenant: it must be a name of 1 to {MAX_TENANT_LENGTH} characters"
        raise JobError("invalid_job", message, "tenant")
    return name


def _is_of(entry: dict[str, Any], job_ids: set[str], tenant: str | None) -> bool:
    if entry["id"] in job_ids or not tenant:
        return entry["id"] in job_ids
    # An earlier release did not record the tenant.
    return tenant == (entry.get("tenant") or name_in(request_in(entry["message"].encode(), TASKS)))


def _batches(job_ids: Collection[str]) -> Iterator[list[str]]:
    listed = list(job_ids)
    return (listed[at : at + REVOKE_BATCH] for at in range(0, len(listed), REVOKE_BATCH))
