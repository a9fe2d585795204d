"""The store as a client uses it. mlxq.testing has one that needs no Redis."""

from collections.abc import Collection, Iterable
from typing import Any, Protocol

from celery import Celery

from mlxq.job import AnyJob
from mlxq.store.connection import app_for_store
from mlxq.store.missing import Missing, SharedSearch
from mlxq.store.operating.erasure import Eraser
from mlxq.store.store import Cursor, Progress, Store


class ClientStore(Protocol):
    app: Any

    def send(self, job_id: str, job: AnyJob, **options: Any) -> None: ...
    def poll(self, cursors: list[Cursor]) -> list[Progress]: ...
    def versions(self, job_ids: list[str]) -> list[str]: ...
    def why_missing(self, job_id: str, is_known: bool) -> Missing | None: ...
    def mark_lost(self, job_id: str) -> None: ...
    def queued_tenants(self, job_ids: Collection[str]) -> dict[str, str | None]: ...
    def revoke(self, job_ids: Iterable[str]) -> None: ...
    def revoke_tenant(self, tenant: str) -> object: ...
    def forget(self, job_id: str) -> None: ...
    def erase(self, job_ids: Collection[str]) -> None: ...
    def erase_tenant(self, tenant: str) -> object: ...


class QueueStore(Store):
    def __init__(self, app: Celery) -> None:
        """`app` may keep its own results outside Redis."""
        super().__init__(app_for_store(app))
        self._own_app, eraser = app, Eraser(self)
        self.erase, self.erase_tenant = eraser.erase, eraser.erase_tenant
        self.revoke_tenant, self.queued_tenants = eraser.revoke_tenant, eraser.queued_tenants
        self.why_missing = SharedSearch(self).why_missing
        self.mark_lost, self.versions = self.states.records.mark_lost, self.states.versions

    def forget(self, job_id: str) -> None:
        has_copy = self._own_app is not self.app and self.states.records.has_follow_ups(job_id)
        super().forget(job_id)
        if has_copy:
            self._own_app.backend.forget(job_id)
