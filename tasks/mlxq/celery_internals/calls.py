"""The private calls into Celery and kombu that producers and workers both make."""

from typing import Any

from celery import Celery, Task, states
from celery.app.backends import BACKEND_ALIASES
from celery.app.task import Context
from celery.app.utils import Settings
from celery.backends.redis import RedisBackend
from celery.exceptions import TaskRevokedError
from kombu import Exchange, Queue, pools
from redis import BlockingConnectionPool, ConnectionPool
from redis.sentinel import SentinelConnectionPool

CONNECTIONS = 16
"""The most connections in one pool. macOS allows a process only 256 descriptors."""
CELERY_HEADERS = {
    *vars(Context),
    *("lang", "task", "argsrepr", "kwargsrepr", "compression", "redelivered", "group_index"),
}
"""The headers of a message that are Celery's own."""


class _BlockingSentinelPool(SentinelConnectionPool, BlockingConnectionPool):
    pass


def bounded_pool(parameters: dict[str, Any], stock: Any = None) -> ConnectionPool:
    """Return a pool that waits for a free connection. It asks Sentinels if the stock one does."""
    parameters = {**parameters, "max_connections": CONNECTIONS, "timeout": None}
    if not isinstance(stock, SentinelConnectionPool):
        return BlockingConnectionPool(**parameters)
    own = {
        name: value for name, value in parameters.items() if name not in ("host", "port", "hosts")
    }
    return _BlockingSentinelPool(stock.service_name, stock.sentinel_manager, **own)  # type: ignore[no-untyped-call]


def is_other_backend(name: Any) -> bool:
    """Return whether this names a result backend that keeps results outside Redis."""
    kind = str(name).partition("://")[0].partition("+")[0]
    others = BACKEND_ALIASES.keys() - {"redis", "rediss", "sentinel", "rpc", "disabled"}
    return kind in others or kind.startswith(("django-", "django_celery_results."))


def custom_headers(headers: dict[str, Any]) -> dict[str, Any]:
    """Return the headers that are neither Celery's nor mlxq's, such as a trace's."""
    others = (name for name in headers if name not in CELERY_HEADERS)
    return {name: headers[name] for name in others if not name.startswith("mlxq_")}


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
            self.pool = channel.pool
        self.prefix: str = channel.global_keyprefix
        self.separator: str = channel.sep
        self.priorities: list[int] = channel.priority_steps
        self.list_name = channel._q_for_pri
        self.topic_name = channel._get_publish_topic


def send_task(
    app: Celery,
    task_id: str,
    task: str,
    queue: str,
    headers: dict[str, Any],
    priority: int = 0,
    **options: Any,
) -> None:
    """Send a task. `app.send_task` would also subscribe to its result until that is fetched."""
    sends_event = app.conf.task_send_sent_event
    message = app.amqp.as_task_v2(task_id, task, create_sent_event=sends_event, **options)
    route = Queue(queue, Exchange(queue), routing_key=queue)
    with app.producer_or_acquire() as producer, producer.connection._reraise_as_library_errors():
        app.amqp.send_task_message(
            producer,
            task,
            message,
            queue=route,
            priority=priority,
            serializer="json",
            headers=headers,
        )


def send_next(app: Celery, request: Any, value: Any, **options: Any) -> None:
    """Send the callbacks and the next task of the chain, as Celery does after a success."""
    options |= {"parent_id": request.id, "root_id": request.root_id or request.id}
    if app.conf.task_inherit_parent_priority:
        options["priority"] = request.delivery_info["priority"]
    for callback in request.callbacks or ():
        app.signature(callback).apply_async((value,), **options)
    if request.chain:
        *rest, link = request.chain
        app.signature(link).apply_async((value,), chain=rest, **options)


def revoke_chain(app: Celery, chain: list[Any]) -> None:
    """Mark the tasks that have yet to be sent as revoked, and tell any chord that waits for one."""
    app.backend._fail_chain(chain, TaskRevokedError("revoked"), state=states.REVOKED)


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
