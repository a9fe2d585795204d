"""Celery's task events, as monitors such as Flower read them from the broker."""

import base64
import uuid
from typing import Any, get_args

from celery import Celery, states
from kombu.utils.json import dumps

from mlxq.errors import Code, without_quotes
from mlxq.names import HIDDEN, HIDDEN_ARGUMENTS
from mlxq.store.broker import Broker
from mlxq.store.states import JobState, exception_for

SHOWN_CHARACTERS = 200
_ROUTING_KEY = "task.multi"

TaskEvent = dict[str, Any]


class EventTopic:
    """Encodes events as kombu does, so that the script which acks a job can publish them."""

    def __init__(self, app: Celery, broker: Broker) -> None:
        self._exchange = app.conf.event_exchange
        self._redis = broker.db.redis
        self.name = broker.topic(self._exchange, _ROUTING_KEY)

    def encode(self, events: list[TaskEvent]) -> str:
        route = {"exchange": self._exchange, "routing_key": _ROUTING_KEY}
        properties = {"delivery_mode": 1, "delivery_info": route, "priority": 0}
        message = {
            "body": base64.b64encode(dumps(events).encode()).decode(),
            "content-encoding": "utf-8",
            "content-type": "application/json",
            "headers": {"hostname": events[0]["hostname"]},
            "properties": properties
            | {"body_encoding": "base64", "delivery_tag": uuid.uuid4().hex},
        }
        return str(dumps(message))

    def publish(self, events: list[TaskEvent]) -> None:
        self._redis.publish(self.name, self.encode(events))


def without_text(event: TaskEvent) -> TaskEvent:
    """Hide Celery's own repr of a job's arguments. A description that the sender gave stays."""
    hidden = {"args": HIDDEN_ARGUMENTS, "kwargs": HIDDEN}
    own = {name for name in hidden if not str(event.get(name)).startswith(("{", "(", "["))}
    return event | {name: shown for name, shown in hidden.items() if name not in own}


def ending_event(ending: JobState, shows_text: bool = False) -> TaskEvent:
    """Return the type and the fields of an ending's event. The ending may be another task's.

    A job that returns its error to its caller has the state SUCCESS, and yet is told as failed.
    """
    if ending.name == states.SUCCESS:
        match ending.value:
            case {"error": {"code": str(code), "message": str(message)}, "parts": None}:
                return _failure_event(exception_for(code).__name__, [message, code], shows_text)
            case {"text": str(text), "finish_reason": reason, "timing": {"total": seconds}}:
                shown = {"text": text[:SHOWN_CHARACTERS]} if shows_text else {}
                shown["finish_reason"] = reason
                return {"type": "task-succeeded", "result": repr(shown), "runtime": seconds}
        return {"type": "task-succeeded", "result": None, "runtime": None}
    match ending.value:
        case BaseException() as error:
            kind, arguments = type(error).__name__, list(error.args)
        case {"exc_type": kind, "exc_message": list(arguments)}:
            pass
        case _:
            kind, arguments = "Exception", []
    if ending.name == states.FAILURE:
        return _failure_event(kind, arguments, shows_text)
    has_text = any(isinstance(partial, dict) and partial.get("text") for partial in arguments)
    details = {"terminated": has_text, "expired": arguments[:1] == ["expired"], "signum": None}
    return {"type": "task-revoked", "result": "expired" if details["expired"] else None, **details}


def _failure_event(kind: str, arguments: list[Any], shows_text: bool) -> TaskEvent:
    """Flower lists and searches a task's result but not its exception, so the code goes there."""
    code = next((each for each in arguments[1:2] if each in get_args(Code)), None)
    if not shows_text:
        arguments = [without_quotes(a) if isinstance(a, str) else a for a in arguments]
    exception = f"{kind}({', '.join(map(repr, arguments))})"
    return {"type": "task-failed", "exception": exception, "traceback": None, "result": code}
