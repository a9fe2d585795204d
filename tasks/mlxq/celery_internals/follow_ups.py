"""A job's follow-ups: the rest of its chain, its callbacks and errbacks, and its chord."""

import copy
import uuid
from dataclasses import replace
from typing import Any

from celery import Celery, states
from celery.exceptions import TaskRevokedError

from mlxq.celery_internals.calls import send_next
from mlxq.celery_internals.task_options import add_configured_options
from mlxq.celery_internals.transport import Outbox, collecting
from mlxq.names import DIRECT_HEADER, HIDDEN, RELAY_TASK

_RELAYED = (
    *("id", "task", "root_id", "parent_id", "group", "group_index", "ignore_result"),
    *("callbacks", "errbacks", "chain", "chord", "delivery_info"),
)


def name_children(request: Any, delivery: str) -> list[str]:
    """Return the ids of the tasks that a success sends. Every attempt chooses the same ones."""
    children = []
    for place, link in enumerate([*(request.callbacks or ()), *(request.chain or ())[-1:]]):
        if not link.get("subtask_type") and isinstance(link.get("options"), dict):
            made_up = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{delivery}:{place}"))
            children.append(link["options"].setdefault("task_id", made_up))
    return children


def collect(app: Celery, request: Any, state: str, value: Any, outbox: Outbox) -> Outbox:
    """Do what Celery does when a task ends, but send nothing yet. It is safe to repeat."""
    outbox = replace(outbox, messages=[], clean_ups={})
    if not are_due(app, request):
        return outbox
    request = copy.deepcopy(request)  # Celery changes signatures as it sends them.
    with collecting(outbox):
        if _is_relayed(app, request):
            _relay(app, request, state, value)
            return outbox
        add_configured_options(app, request)
        if state == states.SUCCESS:
            send_next(app, request, value)
        else:
            value = app.backend.exception_to_python(value)
            # The later tasks get none of a revoked job's text, which erasing it would miss.
            shared = TaskRevokedError(*value.args[:1]) if state == states.REVOKED else value
            app.backend._fail_chain(request.chain, shared, state=state)
        if state == states.FAILURE and request.errbacks:
            app.backend._call_task_errbacks(request, value, None)
        if request.chord:
            app.backend.on_chord_part_return(request, state, value)
    return outbox


def collect_for_dead_letter(
    app: Celery, request: Any, state: str, value: Any, delivery: str, failure: Exception
) -> Outbox:
    """Fail a dead letter's chain, and tell its chord. Its callbacks may be what is wrong."""
    with collecting(Outbox(delivery)) as outbox:
        if _is_relayed(app, request):
            _relay(app, request, states.FAILURE, failure)
            return outbox
        app.backend._fail_chain(request.chain, failure)
        if request.chord:
            value = value if state == states.SUCCESS else app.backend.exception_to_python(value)
            app.backend.on_chord_part_return(request, state, value)
    return outbox


def are_due(app: Celery, request: Any) -> bool:
    """Return whether any task needs this job's ending."""
    return _has_follow_ups(request) or _is_relayed(app, request)


def _has_follow_ups(request: Any) -> bool:
    return bool(request.callbacks or request.errbacks or request.chain or request.chord)


def _is_relayed(app: Celery, request: Any) -> bool:
    """Return whether the app has to hear of this job's ending, to keep it in its own backend."""
    is_read_by_app = not (request.ignore_result or request.get(DIRECT_HEADER))
    return bool(app.conf.get("mlxq_relays")) and (is_read_by_app or _has_follow_ups(request))


def _relay(app: Celery, request: Any, state: str, value: Any) -> None:
    """Hand the ending and the follow-ups to the task in mlxq/relay.py."""
    if isinstance(value, BaseException):
        value = app.backend.prepare_exception(value, "json")
    details = {name: request.get(name) for name in _RELAYED}
    app.send_task(
        RELAY_TASK,
        kwargs={"version": 1, "request": details, "state": state, "value": value},
        kwargsrepr=HIDDEN,
        ignore_result=True,
        parent_id=request.id,
        root_id=request.root_id or request.id,
    )
