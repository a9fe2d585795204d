"""The task through which an app gets its jobs' endings, if its result backend is not Redis.

List this module in the app's `imports`. The task runs on the app's own workers.
"""

import contextlib
import functools
from typing import Any

from celery import Celery, shared_task, states
from celery.app.task import Context
from celery.exceptions import TaskRevokedError

from mlxq.celery_internals.calls import custom_headers, revoke_chain, send_next
from mlxq.errors import SetupError
from mlxq.names import RELAY_TASK
from mlxq.store.connection import app_for_store
from mlxq.store.states import JobStates
from mlxq.store.store import Store


@shared_task(  # type: ignore[untyped-decorator]
    name=RELAY_TASK,
    bind=True,
    ignore_result=True,
    acks_late=True,
    reject_on_worker_lost=True,
    autoretry_for=(Exception,),
    retry_backoff=True,
    max_retries=150,  # With pauses of up to ten minutes, this outlasts a night without a database.
)
def finish(self: Any, request: dict[str, Any], state: str, value: Any, **later_keys: Any) -> None:
    """Store a job's ending, and go on with its chain, its callbacks and its chord."""
    backend, job = self.app.backend, Context(request)
    stored = backend.get_state(job.id)
    if stored in (states.SUCCESS, states.FAILURE):
        return
    if stored == states.REVOKED and state != stored:  # No mlxq worker heard the revoke.
        state, value = stored, TaskRevokedError("revoked")
    stores = not job.ignore_result
    if state == states.SUCCESS:
        with contextlib.suppress(SetupError):  # The app has settings that the store cannot take.
            _drop_revoked_follow_ups(self.app, job)
        headers = custom_headers(self.request.headers or {})
        send_next(self.app, job, value, **({"headers": headers} if headers else {}))
        backend.mark_as_done(job.id, value, request=job, store_result=stores)
        return
    error = shared = backend.exception_to_python(value)
    if state == states.REVOKED and (job.chord or job.chain):
        shared = TaskRevokedError(*error.args[:1])  # A chord's error is logged, so it gets no text.
    is_failure = state == states.FAILURE
    backend.mark_as_failure(
        job.id, shared, request=job, store_result=stores, call_errbacks=is_failure, state=state
    )
    if stores and shared is not error and not job.chord:  # A chord reads its members' errors.
        backend.store_result(job.id, error, state, request=job)


def _drop_revoked_follow_ups(app: Celery, job: Context) -> None:
    """End those whose revoke is in Redis, since this worker may have been down when it was sent."""

    def is_revoked(link: Any) -> bool:
        task_id = link.get("options", {}).get("task_id")
        return bool(task_id) and _states_of(app).read_states([task_id])[0].name == states.REVOKED

    callbacks = job.callbacks or []
    job.callbacks = [link for link in callbacks if not is_revoked(link)]
    chains = [[link] for link in callbacks if link not in job.callbacks]
    if job.chain and is_revoked(job.chain[-1]):
        chains, job.chain = [*chains, job.chain], None
    for chain in chains:
        revoke_chain(app, chain)


@functools.cache
def _states_of(app: Celery) -> JobStates:
    return Store(app_for_store(app)).states
