"""Replaces commands of `celery.worker.control`: every kind of revoke becomes a stop and a key.

The stock ones let a running job run on. These run on the consumer's thread, which also receives
the messages, so a job that arrives after one of them finds its key.
"""

from typing import Any

from celery import states
from celery.utils.functional import maybe_list
from celery.worker import state as worker_state
from celery.worker.control import control_command, nok, ok

from mlxq.names import TASK
from mlxq.records import stamp_keys
from mlxq.result import Result
from mlxq_worker.consumer.endings import store_revoked


def replace_commands() -> None:
    control_command(variadic="task_id")(revoke)
    control_command(variadic="task_id", args=[("signal", str)])(terminate)
    control_command(variadic="headers")(revoke_by_stamped_headers)
    control_command(args=[("queue", str)])(add_consumer)


def revoke(state: Any, task_id: str | list[str], **_: Any) -> Any:
    """Stop jobs by id, wherever they are."""
    task = state.app.tasks[TASK]
    job_ids = [str(job_id) for job_id in maybe_list(task_id) or []]
    for job_id in job_ids:
        task.engine.stop(job_id)
    task.records.revoke(job_ids)
    _answer_early(task, job_ids)
    return ok(f"{len(job_ids)} job(s) flagged as revoked")


def terminate(state: Any, signal: str, task_id: str | list[str], **_: Any) -> Any:
    """The same as revoke: no signal is sent, and the model stays loaded."""
    return revoke(state, task_id)


def revoke_by_stamped_headers(state: Any, headers: dict[str, Any] | list[str], **_: Any) -> Any:
    """Stop the jobs that carry any of these stamps, wherever they are."""
    if isinstance(headers, list):  # From the command line, as key=value.
        pairs, headers = [pair.partition("=") for pair in headers], {}
        for header, _equals, value in pairs:
            headers.setdefault(header, []).append(value)
    task = state.app.tasks[TASK]
    task.records.revoke(stamps=headers)
    revoked = stamp_keys(headers)
    # A copy, made in one call, since task threads remove entries as they finish.
    held = list(worker_state.requests.values())
    job_ids = [request.id for request in held if revoked & stamp_keys(request.stamps)]
    for job_id in job_ids:
        task.engine.stop(job_id)
    _answer_early(task, job_ids)
    return ok(f"headers {headers} flagged as revoked")


def add_consumer(state: Any, queue: str, **_: Any) -> Any:
    """Refuse: the command is a broadcast, and is meant for the app's own workers."""
    return nok(f"an mlxq worker reads only its own queues; it would lose the tasks on {queue!r}")


def _answer_early(task: Any, job_ids: list[str]) -> None:
    """As any Celery worker does, mark a job that is far back in the queue or waits for its ETA.

    Its chain ends later, when the task gets its message.
    """
    for job_id in job_ids:
        is_due = worker_state.requests.get(job_id) in worker_state.reserved_requests
        if not is_due and task.backend.get_state(job_id) == states.PENDING:
            partial = Result(id=job_id, model=task.engine.name, finish_reason="revoked")
            store_revoked(task.backend, partial)
