"""The task through which an app gets its jobs' endings, if its result backend is not Redis.

List this module in the app's `imports`. The task runs on the app's own workers.
"""

from typing import Any

from celery import shared_task, states
from celery.app.task import Context
from celery.exceptions import TaskRevokedError

from mlxq.celery_internals.calls import custom_headers, send_next
from mlxq.names import RELAY_TASK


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
    if state == states.SUCCESS:
        headers = custom_headers(self.request.headers or {})
        send_next(self.app, job, value, **({"headers": headers} if headers else {}))
        backend.mark_as_done(job.id, value, request=job, store_result=not job.ignore_result)
    else:
        backend.mark_as_failure(
            job.id,
            backend.exception_to_python(value),
            request=job,
            store_result=not job.ignore_result,
            call_errbacks=state == states.FAILURE,
            state=state,
        )
