"""Connects to Redis with the web app's settings, and explains a failure to connect."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from kombu.utils.url import maybe_sanitize_url
from redis import RedisError

from mlxq.celery_internals.calls import ignore_celery_variables, ping_broker
from mlxq.errors import SetupError
from mlxq.names import QUEUE, TASK
from mlxq.settings import RESULT_SECONDS, Settings
from mlxq.store.celery_config import read_celery_config

DEFAULT_URL = "redis://localhost:6379/0"
CONNECT_SECONDS = 5
REPLY_SECONDS = 10

_URL = re.compile(
    r"rediss?://([^/?#]*@)?([\w.-]*|\[[\da-fA-F:]+\])(:(?P<port>\d{1,5}))?(/\d*/?)?(\?[^#]*)?"
)
# Celery's broker and its result backend read any other option differently.
_TLS_OPTIONS = {"ssl_cert_reqs", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}


def celery_app(settings: Settings) -> Celery:
    """Return an app of mlxq's own. It has not connected, and is not Celery's current app."""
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
    ignore_celery_variables(app)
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
            # Otherwise kombu would put the app's unacknowledged tasks back on their queues.
            "ack_emulation": False,
        },
        redis_socket_connect_timeout=CONNECT_SECONDS,
        redis_socket_timeout=REPLY_SECONDS,
        # All the threads share one connection pool, since macOS allows only 256 descriptors.
        result_backend_thread_safe=True,
    )
    return app


def check_connection(app: Celery) -> None:
    """Raise `SetupError` unless the broker and the result backend both answer."""
    url, flags = app.conf.broker_url, "--redis or MLXQ_REDIS_URL"
    try:
        ping_broker(app)
        url, flags = app.conf.result_backend, "--result-backend"
        app.backend.client.ping()
    except (RedisError, OSError, ValueError) as error:
        advice = f"Start it, or name another with {flags}"
        if "No route to host" in str(error):
            advice = (
                "Check the address. On a Mac, allow this program, or the terminal that runs it, "
                "under System Settings > Privacy & Security > Local Network"
            )
        raise SetupError(
            f"cannot reach Redis at {maybe_sanitize_url(url.partition('?')[0])}: "
            f"{' '.join(str(error).split()).rstrip('.')}. {advice}."
        ) from None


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
