"""Makes a copy of a message that has none of its job's text.

The copy keeps the job's place in the queue, so a worker still ends its chain and counts it.
"""

import base64
import json
from typing import Any

from celery import states
from kombu.utils.json import dumps

from mlxq.celery_internals.calls import CELERY_HEADERS
from mlxq.names import DIRECT_HEADER, HIDDEN, HIDDEN_ARGUMENTS, RELAY_TASK
from mlxq.store.message import name_in

BLANK_HEADER = "mlxq_erased"
_WORKFLOW = ("callbacks", "errbacks", "chain", "chord")
_REVOKED = {
    "exc_type": "TaskRevokedError",
    "exc_message": ["revoked"],
    "exc_module": "celery.exceptions",
}


def blanked(raw: bytes, request: Any) -> bytes:
    envelope, fields = json.loads(raw), request.kwargs or {}
    workflow = {name: _without_arguments(request.get(name)) for name in _WORKFLOW}
    kept: dict[str, Any] = {"tenant": name_in(request)}
    if request.task == RELAY_TASK and fields:
        own = {name: _without_arguments(fields["request"].get(name)) for name in _WORKFLOW}
        ending = {"state": states.REVOKED, "value": _REVOKED}
        kept = fields | ending | {"request": fields["request"] | own}
    headers = {
        name: value
        for name, value in (envelope["headers"] or {}).items()
        if name in (*CELERY_HEADERS, DIRECT_HEADER) and name != "compression"
    }
    headers |= {"id": request.id, "task": request.task, "eta": None, BLANK_HEADER: True}
    envelope |= {
        "body": base64.b64encode(dumps([[], kept, workflow]).encode()).decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": headers | {"argsrepr": HIDDEN_ARGUMENTS, "kwargsrepr": HIDDEN},
        "properties": envelope["properties"] | {"body_encoding": "base64"},
    }
    return json.dumps(envelope).encode()


def _without_arguments(value: Any) -> Any:
    """The tasks after a revoked job never run, but the errbacks of its chord do."""
    if isinstance(value, list):
        return list(map(_without_arguments, value))
    if not isinstance(value, dict):
        return value
    options = {
        name: _without_arguments(each) if name in ("link", "chord") else each
        for name, each in (value.get("options") or {}).items()
        if name not in ("argsrepr", "kwargsrepr", "headers")
    }
    inner = (value.get("kwargs") or {}) if value.get("subtask_type") else {}
    members = {n: _without_arguments(inner[n]) for n in ("tasks", "header", "body") if n in inner}
    return value | {"args": [], "kwargs": members, "options": options}
