"""The private calls into Celery and kombu that producers and workers both make."""

from typing import Any

from celery import Celery, Task
from celery.app.utils import Settings
from celery.backends.redis import RedisBackend
from kombu import Exchange, Queue, pools

CONNECTIONS = 16
"""The most connections in one pool. macOS allows a process only 256 descriptors."""


class SettingsWithoutVariables(Settings):  # type: ignore[misc]
    """Celery lets `CELERY_*` variables override these settings, but they are meant for the app."""

    broker_url = broker_read_url = broker_write_url = property(lambda self: self.get("broker_url"))
    result_backend = property(lambda self: self.get("result_backend"))
    # An app sets this limit for the whole process when it first sends.
    broker_pool_limit = property(lambda self: pools.get_limit())


def ignore_celery_variables(app: Celery) -> None:
    object.__setattr__(app.conf, "__class__", SettingsWithoutVariables)


def register_idle_task(app: Celery, name: str) -> None:
    """Register a task that Celery never runs. Setting its time limit or its rate needs one."""
    app.register_task(type(name, (Task,), {"name": name, "typing": False})())


def ping_broker(app: Celery) -> None:
    """Connect once, and raise redis-py's own error. kombu would retry, and then hide the cause."""
    with app.connection_for_write() as connection:
        connection.transport.create_channel(connection.transport).close()


class KombuLayout:
    """Where kombu connects for an app, and how it names a queue's lists and a topic."""

    def __init__(self, app: Celery) -> None:
        with app.connection_for_write() as connection:
            channel = connection.default_channel
            self.parameters: dict[str, Any] = channel._connparams()
        self.prefix: str = channel.global_keyprefix
        self.separator: str = channel.sep
        self.priorities: list[int] = channel.priority_steps
        self.list_name = channel._q_for_pri
        self.topic_name = channel._get_publish_topic


def send_task(
    app: Celery, task_id: str, task: str, queue: str, priority: int = 0, **options: Any
) -> None:
    """Send a task. `app.send_task` would also subscribe to its result until that is fetched."""
    sends_event = app.conf.task_send_sent_event
    message = app.amqp.as_task_v2(task_id, task, create_sent_event=sends_event, **options)
    route = Queue(queue, Exchange(queue), routing_key=queue)
    with app.producer_or_acquire() as producer, producer.connection._reraise_as_library_errors():
        app.amqp.send_task_message(
            producer, task, message, queue=route, priority=priority, serializer="json"
        )


def result_prefix(backend: Any) -> str | None:
    """Return the key prefix of a result backend, or None if the backend is not Redis."""
    if not isinstance(backend, RedisBackend):
        return None
    return str(backend.task_keyprefix.decode().removesuffix("celery-task-meta-"))


def encode_state(backend: Any, request: Any, state: str, value: Any, more: dict[str, Any]) -> bytes:
    """Return what Celery would store for a task's state, with `more` keys in it."""
    meta = backend._get_result_meta(backend.encode_result(value, state), state, None, request)
    encoded = backend.encode({**meta, "task_id": request.id, **more})
    return encoded if isinstance(encoded, bytes) else str(encoded).encode()
