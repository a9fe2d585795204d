"""Reaching Redis, with an error that says why not."""

import os
import re

import redis
from celery import Celery
from kombu.utils.url import maybe_sanitize_url

from mlxq.errors import SetupError
from mlxq.settings import RESULT_SECONDS

# Celery and redis-py read options after a "?" differently, so there are none.
_URL = re.compile(r"redis://([^/?#]*@)?([\w.-]+|\[[\da-fA-F:]+\])(:[1-6]?\d{1,4})?(/\d*/?)?")


def connect(url: str) -> redis.Redis:
    """A client for a Redis that has just answered."""
    if not _URL.fullmatch(url):
        # The URL is not quoted: in a malformed one the password cannot be found and hidden.
        raise SetupError(
            "the Redis URL must look like redis://localhost:6379/0 or redis://:PASSWORD@host:6379/0"
        )
    try:
        client = redis.Redis.from_url(url.rstrip("/"), socket_connect_timeout=5, socket_timeout=10)
    except ValueError:
        raise SetupError("the Redis URL has a port or a host that is not valid") from None
    try:
        client.ping()
    except redis.RedisError as error:
        raise SetupError(
            f"cannot reach Redis at {maybe_sanitize_url(url)}: {str(error).rstrip('.')}. "
            "Start it, or name another with --redis or MLXQ_REDIS_URL."
        ) from None
    return client


def celery_app(url: str) -> Celery:
    """The app of one of mlxq's own processes, with `url` as its broker and result backend."""
    # Celery lets these variables beat any setting, and they may be meant for the web app.
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        os.environ.pop(f"CELERY_{name}", None)
    url = url.rstrip("/")
    app = Celery("mlxq", broker=url, backend=url, fixups=[])
    app.conf.update(accept_content=["json"], result_expires=RESULT_SECONDS)
    return app
