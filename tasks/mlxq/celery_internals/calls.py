"""The private calls into Celery and kombu that producers and workers both make."""

from collections.abc import Container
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


_REPLACE_PART = """
if redis.call('TYPE', KEYS[1]).ok == 'list' then
  redis.call('LINSERT', KEYS[1], 'AFTER', ARGV[1], ARGV[2])
  redis.call('LREM', KEYS[1], 1, ARGV[1])
elseif ARGV[1] ~= ARGV[2] and redis.call('ZSCORE', KEYS[1], ARGV[1]) then
  redis.call('ZADD', KEYS[1], ARGV[3], ARGV[2])
  redis.call('ZREM', KEYS[1], ARGV[1])
end
"""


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


def stamps_in(headers: dict[str, Any] | list[str] | None) -> dict[str, Any] | None:
    """Return the stamps that a revoke names. The command line gives them as key=value."""
    if not isinstance(headers, list):
        return headers
    stamps: dict[str, Any] = {}
    for header, _, value in (pair.partition("=") for pair in headers):
        stamps.setdefault(header, []).append(value)
    return stamps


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


def end_chain(backend: Any, chain: Any, error: Exception, state: str, stores: bool = True) -> None:
    """End every task in the rest of a chain, and tell any chord that waits for one.

    Celery has a method for this only from 5.7 on, which leaves the members of a group PENDING. Nor
    does it tell a chord about a task that has been marked already, by a revoke or by a worker that
    then died.
    """

    def end(link: Any, tells_chord: bool) -> None:
        options, kind = link.get("options", {}), link.get("subtask_type")
        context = Context(options, id=options.get("task_id"), group=options.get("group_id"))
        if stores and context.id and kind != "group":
            backend.store_result(context.id, error, state, request=context)
        if tells_chord and context.chord and kind in (None, "chord"):
            backend.on_chord_part_return(context, state, error)
        for name in ("tasks", "header", "body") if kind else ():
            inner = link["kwargs"].get(name) or []
            for member in [inner] if isinstance(inner, dict) else inner:
                end(member, tells_chord and name != "header")

    for link in chain or ():
        end(link, tells_chord=True)


def blank_chord_parts(backend: Any, group: str, job_ids: Container[str]) -> None:
    """Put a revoke in place of each copy of these jobs' results that an unfinished chord holds."""
    key, client = backend.get_key_for_group(group, ".j"), backend.client
    error = backend.encode_result(TaskRevokedError("revoked"), states.REVOKED)
    is_ordered = client.type(key) == b"zset"
    parts = client.zscan_iter(key) if is_ordered else ((p, 0) for p in client.lrange(key, 0, -1))
    for part, place in list(parts):
        if (job_id := backend.decode(part)[1]) in job_ids:
            blank = backend.encode([1, job_id, states.REVOKED, error])
            client.eval(_REPLACE_PART, 1, key, part, blank, place)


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
