"""A job's follow-ups: the rest of its chain, its callbacks and errbacks, and its chord."""

import copy
import uuid
from typing import Any

from celery import Celery, states

from mlxq.celery_internals.transport import Outbox, collecting


def name_children(request: Any, delivery: str) -> list[str]:
    """Return the ids of the tasks that a success sends. Every attempt chooses the same ones."""
    children = []
    for place, link in enumerate([*(request.callbacks or ()), *(request.chain or ())[-1:]]):
        if not link.get("subtask_type") and isinstance(link.get("options"), dict):
            made_up = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{delivery}:{place}"))
            children.append(link["options"].setdefault("task_id", made_up))
    return children


def collect(app: Celery, request: Any, state: str, value: Any, delivery: str) -> Outbox:
    """Do what Celery does when a task ends, but send nothing yet. It is safe to repeat."""
    if not (request.callbacks or request.errbacks or request.chain or request.chord):
        return Outbox(delivery)
    request = copy.deepcopy(request)  # Celery changes signatures as it sends them.
    with collecting(Outbox(delivery)) as outbox:
        if state == states.SUCCESS:
            _send_next(app, request, value)
        else:
            value = app.backend.exception_to_python(value)
            app.backend._fail_chain(request.chain, value, state=state)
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
        app.backend._fail_chain(request.chain, failure)
        if request.chord:
            value = value if state == states.SUCCESS else app.backend.exception_to_python(value)
            app.backend.on_chord_part_return(request, state, value)
    return outbox


def _send_next(app: Celery, request: Any, value: Any) -> None:
    options = {"parent_id": request.id, "root_id": request.root_id or request.id}
    if app.conf.task_inherit_parent_priority:
        options["priority"] = request.delivery_info["priority"]
    for callback in request.callbacks or ():
        app.signature(callback).apply_async((value,), **options)
    if request.chain:
        *rest, link = request.chain
        app.signature(link).apply_async((value,), chain=rest, **options)
