"""What an ending sets off: the rest of a chain, callbacks, errbacks and a chord."""

import copy
import uuid
from typing import Any

from celery import Celery, states

from mlxq_worker.consumer.endings import Ending
from mlxq_worker.consumer.transport import Outbox, collecting


def name_children(request: Any, delivery: str) -> list[str]:
    """The ids of the tasks that a success sends. Every attempt gives a callback the same one."""
    children = []
    for place, link in enumerate([*(request.callbacks or ()), *(request.chain or ())[-1:]]):
        if not link.get("subtask_type") and isinstance(link.get("options"), dict):
            made_up = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{delivery}:{place}"))
            children.append(link["options"].setdefault("task_id", made_up))
    return children


def collect(app: Celery, request: Any, ending: Ending, delivery: str) -> Outbox:
    """Do what Celery would, but send nothing yet. It is safe to repeat."""
    if not (request.callbacks or request.errbacks or request.chain or request.chord):
        return Outbox(delivery)
    request = copy.deepcopy(request)  # Celery changes signatures as it sends them.
    with collecting(Outbox(delivery)) as outbox:
        if ending.state == states.SUCCESS:
            _send_next(app, request, ending.value)
        else:
            app.backend._fail_chain(request.chain, ending.value, state=ending.state)
        if ending.state == states.FAILURE and request.errbacks:
            app.backend._call_task_errbacks(request, ending.value, None)
        if request.chord:
            app.backend.on_chord_part_return(request, ending.state, ending.value)
    return outbox


def collect_for_dead(app: Celery, request: Any, failure: Ending, ending: Ending) -> Outbox:
    """Its callbacks may be what is wrong with it. Its chain fails, and its chord is told."""
    with collecting(Outbox(str(failure.delivery))) as outbox:
        app.backend._fail_chain(request.chain, failure.value)
        if request.chord:
            app.backend.on_chord_part_return(request, ending.state, ending.value)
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
