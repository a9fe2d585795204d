"""Reaching Redis as the web app does, with an error that says why not."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from celery.app.utils import Settings as CelerySettings
from kombu import pools
from kombu.utils.url import maybe_sanitize_url
from redis import Redis, RedisError, ResponseError

from mlxq.celery_config import read_celery_config
from mlxq.errors import SetupError
from mlxq.names import QUEUE, TASK
from mlxq.records import Records
from mlxq.settings import RESULT_SECONDS, Settings

DEFAULT_URL = "redis://localhost:6379/0"
CONNECT_SECONDS = 5
REPLY_SECONDS = 10

_URL = re.compile(
    r"rediss?://([^/?#]*@)?([\w.-]*|\[[\da-fA-F:]+\])(:(?P<port>\d{1,5}))?(/\d*/?)?(\?[^#]*)?"
)
# Celery's broker and its result backend read any other option differently.
_TLS_OPTIONS = {"ssl_cert_reqs", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}


class _Unswayed(CelerySettings):  # type: ignore[misc]
    """Celery lets `CELERY_*` variables beat these settings, and they may be meant for the app."""

    broker_url = broker_read_url = broker_write_url = property(lambda self: self.get("broker_url"))
    result_backend = property(lambda self: self.get("result_backend"))
    # An app sets this for the whole process when it first sends.
    broker_pool_limit = property(lambda self: pools.get_limit())


def celery_app(settings: Settings) -> Celery:
    """An app of mlxq's own. It has not connected yet, and does not become Celery's current one."""
    shared = read_celery_config(settings.celery_config) if settings.celery_config else {}
    broker = settings.redis_url or shared.get("broker_url") or DEFAULT_URL
    backend = settings.result_backend or shared.get("result_backend")
    if backend is None:
        backend = broker
        shared.setdefault("redis_backend_use_ssl", shared.get("broker_use_ssl"))
    if settings.result_expires is not None:
        shared["result_expires"] = settings.result_expires
    routes = shared.get("task_routes") or []
    app = Celery("mlxq", fixups=[], set_as_current=False)
    object.__setattr__(app.conf, "__class__", _Unswayed)
    app.conf.update(
        {"result_expires": RESULT_SECONDS, **shared},
        broker_url=_checked(broker, "the Redis URL", shared.get("broker_use_ssl")),
        result_backend=_checked(backend, "the result backend", shared.get("redis_backend_use_ssl")),
        accept_content=["json"],
        task_routes=[
            *(routes if isinstance(routes, list | tuple) else [routes]),
            {TASK: {"queue": QUEUE}},
        ],
        broker_transport_options={
            **shared.get("broker_transport_options", {}),
            "socket_connect_timeout": CONNECT_SECONDS,
            "socket_timeout": REPLY_SECONDS,
            # Or kombu would put the app's unacknowledged tasks back on their queues.
            "ack_emulation": False,
        },
        redis_socket_connect_timeout=CONNECT_SECONDS,
        redis_socket_timeout=REPLY_SECONDS,
        # One connection pool for all the threads. macOS allows a process 256 descriptors.
        result_backend_thread_safe=True,
    )
    return app


def check_connection(app: Celery) -> None:
    """Raise `SetupError` unless the broker and the result backend both answer."""
    url, flags = app.conf.broker_url, "--redis or MLXQ_REDIS_URL"
    try:
        with app.connection_for_write() as connection:
            connection.transport.create_channel(connection.transport).close()
        url, flags = app.conf.result_backend, "--result-backend"
        app.backend.client.ping()
    except (RedisError, OSError, ValueError) as error:
        raise SetupError(
            f"cannot reach Redis at {maybe_sanitize_url(url.partition('?')[0])}: "
            f"{' '.join(str(error).split()).rstrip('.')}. Start it, or name another with {flags}."
        ) from None


def wiring_of(app: Celery) -> dict[str, str]:
    """What a producer and a worker must have in common, beside their servers."""
    options, backend = app.conf.broker_transport_options, app.backend
    return {
        "broker database": urlsplit(app.conf.broker_url).path.strip("/") or "0",
        "broker key prefix": options.get("global_keyprefix", ""),
        "priority separator": options.get("sep", "\x06\x16"),
        "priority steps": str(list(options.get("priority_steps", (0, 3, 6, 9)))),
        "result database": str(backend.connparams["db"]),
        "result key prefix": Records(backend).prefix,
    }


def ways_to_forget(redis: Redis) -> list[str]:
    try:
        info: Any = redis.info()
    except ResponseError:  # A hosted Redis may not say.
        return []
    ways = []
    if info.get("aof_enabled") == 0:
        ways.append("Redis has appendonly off, so it can lose jobs when it restarts: set it to yes")
    if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
        ways.append("Redis drops keys when it is full: set its maxmemory-policy to noeviction")
    return ways


def _checked(url: Any, what: str, tls_settings: Any) -> str:
    # No message quotes the URL: in a malformed one the password cannot be found and hidden.
    match = _URL.fullmatch(url) if isinstance(url, str) else None
    try:
        options = dict(parse_qsl(urlsplit(url).query)) if match else {}
    except ValueError:
        match = None
    is_tls = bool(match) and url.startswith("rediss:")
    if not match or int(match["port"] or 0) > 65535 or options.keys() - (is_tls * [*_TLS_OPTIONS]):
        raise SetupError(
            f"{what} must look like redis://localhost:6379/0, redis://:PASSWORD@host:6379/0 or, "
            f"for TLS, rediss://host:6379/0, with no options but {', '.join(sorted(_TLS_OPTIONS))}"
        )
    if is_tls and (options or not tls_settings):
        # Left to itself, kombu would accept any certificate.
        demand = options.get("ssl_cert_reqs", "required").removeprefix("CERT_").lower()
        if demand not in ("required", "optional", "none"):
            raise SetupError(f"{what}: ssl_cert_reqs must be required, optional or none")
        options["ssl_cert_reqs"] = demand
    address: str = url.partition("?")[0]
    address = address if address.endswith("://") else address.rstrip("/")
    return f"{address}?{urlencode(options)}" if options else address
