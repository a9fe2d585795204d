"""The tasks through which an app gets its jobs' endings, if its result backend is not Redis.

List this module in the app's `imports`. The tasks run on the app's own workers.
"""

import json
from typing import Any

from celery import Celery, shared_task, states
from celery.app.task import Context
from celery.exceptions import TaskRevokedError

from mlxq.celery_internals.calls import custom_headers, end_chain, send_next
from mlxq.names import ERASE_TASK, HIDDEN, HIDDEN_ARGUMENTS, RELAY_TASK, SINCE_HEADER
from mlxq.plain_celery import extend_plain_celery, store_of
from mlxq.store.states import JobStates

extend_plain_celery()

_INSISTING = {
    "bind": True,
    "ignore_result": True,
    "acks_late": True,
    "reject_on_worker_lost": True,
    "autoretry_for": (Exception,),
    "retry_backoff": True,
    "max_retries": 150,  # With pauses of up to ten minutes, this outlasts a night with no database.
}


@shared_task(name=RELAY_TASK, retry_kwargs={"kwargsrepr": HIDDEN}, **_INSISTING)  # type: ignore[untyped-decorator]
def finish(self: Any, request: dict[str, Any], state: str, value: Any, **later_keys: Any) -> None:
    """Store a job's ending, and go on with its chain, its callbacks and its chord."""
    backend, job = self.app.backend, Context(request)
    stored = backend.get_state(job.id)
    if stored in (states.SUCCESS, states.FAILURE):
        return
    if stored == states.REVOKED and state != stored:  # No mlxq worker heard the revoke.
        state, value = stored, TaskRevokedError("revoked")
    stores, store = not job.ignore_result, store_of(self.app)
    if store and store.states.read([job.id])[0].is_erased:
        state, value = states.REVOKED, TaskRevokedError("revoked")
    if state == states.SUCCESS:
        if store:
            _drop_revoked_follow_ups(self.app, store.states, job)
        headers = custom_headers(self.request.headers or {})
        headers[SINCE_HEADER] = (self.request.headers or {}).get(SINCE_HEADER)
        send_next(self.app, job, value, argsrepr=HIDDEN_ARGUMENTS, headers=headers)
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


@shared_task(name=ERASE_TASK, **_INSISTING)  # type: ignore[untyped-decorator]
def erase(self: Any, ids: list[str] | None = None, tenant: str | None = None, **later: Any) -> None:
    """Delete the app's copies of some jobs' results.

    Django's database is also searched for a tenant's results, which may outlive mlxq's own records.
    """
    backend, job_ids = self.app.backend, list(ids or ())
    if tenant and (table := getattr(backend, "TaskModel", None)):
        for row in table.objects.filter(result__contains=json.dumps({"tenant": tenant})[1:-1]):
            match json.loads(row.result):
                case {"exc_message": [_, dict(result)]} | dict(result):
                    is_ours = result.get("id") == row.task_id and "finish_reason" in result
                    job_ids += [row.task_id] if is_ours and result.get("tenant") == tenant else []
    for job_id in job_ids:
        # Somebody may still wait for a revoke, and one with a single argument has no text.
        stored = backend.get_task_meta(job_id, cache=False)
        if stored["status"] != states.REVOKED or stored["result"].args[1:]:
            backend.forget(job_id)


def _drop_revoked_follow_ups(app: Celery, job_states: JobStates, job: Context) -> None:
    """End those whose revoke is in Redis, since this worker may have been down when it was sent."""

    def is_revoked(link: Any) -> bool:
        task_id = link.get("options", {}).get("task_id")
        return bool(task_id) and job_states.read_states([task_id])[0].name == states.REVOKED

    callbacks = job.callbacks or []
    job.callbacks = [link for link in callbacks if not is_revoked(link)]
    chains = [[link] for link in callbacks if link not in job.callbacks]
    if job.chain and is_revoked(job.chain[-1]):
        chains, job.chain = [*chains, job.chain], None
    for chain in chains:
        end_chain(app.backend, chain, TaskRevokedError("revoked"), states.REVOKED)
