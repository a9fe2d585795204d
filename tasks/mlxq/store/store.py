"""The way in to the store. No call here waits for a job, and any thread may make one."""

import contextlib
import hashlib
import logging
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from celery import Celery

from mlxq.celery_internals.calls import result_prefix, send_task
from mlxq.errors import SetupError
from mlxq.events import Entry
from mlxq.job import AnyJob, ExtractJob
from mlxq.names import DIRECT_HEADER, HIDDEN, QUEUE, SHOW_HEADER, queue_of, queue_of_kind
from mlxq.store.adapters import Adapters
from mlxq.store.broadcasts import BoundedControl
from mlxq.store.broker import Broker
from mlxq.store.controls import StoredControls
from mlxq.store.database import Database, decoded
from mlxq.store.documents import Documents
from mlxq.store.recipes import Recipes
from mlxq.store.records import Terms
from mlxq.store.retry import REDIS_ERRORS
from mlxq.store.states import JobStates, JobStatus, batches_of
from mlxq.store.streams import read_streams
from mlxq.store.workers import WorkerRegister
from mlxq.tasks import LANGUAGE

log = logging.getLogger(__name__)

IDEMPOTENCY_SECONDS = 24 * 3600

Cursor = tuple[str, str | None]
"""A job's id, and the id of the last entry read from its stream. With None, none is read."""
Progress = tuple[JobStatus, list[Entry]]
"""A job's status, and the new entries of its stream."""


class Store:
    """The broker and the result backend of one Celery app.

    Revokes and the register of workers live in the result backend, so that one script can test
    for a revoke and write an ending.
    """

    def __init__(self, app: Celery) -> None:
        backend = app.backend
        if (prefix := result_prefix(backend)) is None:
            raise SetupError("the Celery app needs a result_backend, such as Redis or django-db")
        if app.conf.result_serializer != "json":
            raise SetupError(
                "the Celery app's result_serializer must be json, as mlxq's results are"
            )
        self.app = app
        self.results = Database(backend.client, prefix)
        self.workers = WorkerRegister(self.results)
        self.controls = StoredControls(self.results)
        self.states = JobStates(backend, self.results, self.workers)

    @cached_property
    def broker(self) -> Broker:
        """The first use connects to the broker."""
        return Broker(self.app)

    @cached_property
    def documents(self) -> Documents:
        return Documents(self.results, self.states.records)

    @cached_property
    def recipes(self) -> Recipes:
        return Recipes(self.results, self.states.records)

    @cached_property
    def adapters(self) -> Adapters:
        return Adapters(self.results)

    @cached_property
    def control(self) -> BoundedControl:
        return BoundedControl(self.app)

    def send(
        self,
        job_id: str,
        job: AnyJob,
        show_prompt: bool = False,
        queue: str = QUEUE,
        terms: Terms = Terms(),  # noqa: B008 (it is frozen)
        document: bytes | None = None,
        **options: Any,
    ) -> None:
        """Enqueue a job. `options` are Celery's, such as `priority` and `countdown`.

        `document` has the bytes whose digest is the job's `stored_document`.
        Raises `JobError` if its id is another tenant's, and `OverLimit` under `terms`.
        """
        self.states.records.claim([job_id], job.tenant, terms)
        # The queue of an unknown name may never be read. On the shared one, a worker fails the job.
        if queue == QUEUE and job.model and job.model in self.workers.known_names():
            queue = queue_of(job.model)
        elif (
            queue == QUEUE
            and job.task.kind != LANGUAGE
            and not job.model
            and self.workers.has_served(job.task.kind)
        ):
            queue = queue_of_kind(job.task.kind)  # It need not wait behind jobs of the other kind.
        if options.get("countdown") or options.get("expires") is not None:
            options["now"] = datetime.fromtimestamp(self.broker.db.now(), UTC)
        shown = None if show_prompt else HIDDEN
        headers = {**(options.pop("headers", None) or {}), DIRECT_HEADER: True}
        headers |= {SHOW_HEADER: True} if show_prompt else {}
        options["callbacks"] = options.pop("link", None)
        options["errbacks"] = options.pop("link_error", None)
        options |= {"kwargs": job.fields(), "kwargsrepr": shown}
        with contextlib.ExitStack() as stack:
            if document is not None and isinstance(job, ExtractJob) and job.stored_document:
                own = job_id, job.tenant, job.stored_document, document
                stack.enter_context(self.documents.stored(*own, options.get("countdown") or 0))
            send_task(self.app, job_id, job.task.name, queue, headers, **options)
        self.states.records.mark_sent(job_id, job.tenant)

    def poll(self, cursors: list[Cursor]) -> list[Progress]:
        """Read each job's status, and only then its stream, so that no text follows an ending."""
        statuses = self.states.read([job_id for job_id, _ in cursors])
        return list(zip(statuses, read_streams(self.results, cursors), strict=True))

    def revoke(self, job_ids: Iterable[str]) -> None:
        """Store the revokes, so that they hold even if no worker hears the broadcast."""
        batches = batches_of(job_ids)
        for batch in batches:
            self.states.revoke(batch)
        try:
            for batch in batches:
                self.broker.wake(batch)  # A job that is due in a month would outlast its revoke.
                self.control.revoke(batch)
        except REDIS_ERRORS as error:
            log.warning("the revoke is stored, but the app's own workers were not told: %s", error)

    def forget(self, job_id: str) -> None:
        """Free the result of a job that has ended or is revoked. No revoke of it is lost."""
        self.states.records.free(job_id)

    def claim(self, idempotency_key: str, value: str) -> str:
        """Store a value under a caller's key, unless it has one. Return the value that stands."""
        key = self._claim_key(idempotency_key)
        with self.results.redis.pipeline() as transaction:
            transaction.set(key, value, ex=IDEMPOTENCY_SECONDS, nx=True)
            transaction.get(key)
            return str(decoded(transaction.execute()[1]))

    def claimed(self, idempotency_key: str) -> str | None:
        value = self.results.redis.get(self._claim_key(idempotency_key))
        return str(decoded(value)) if value else None

    def _claim_key(self, idempotency_key: str) -> str:
        return self.results.key("idempotency", hashlib.sha256(idempotency_key.encode()).hexdigest())
