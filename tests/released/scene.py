"""What the recording of a release and the tests that open it have in common."""

import contextlib
import json
import socket
import time

from celery import Celery

from tests.support import ENDLESS

FIVE_TOKENS = {**ENDLESS, "max_tokens": 5}
EXTRACTION = {
    "schema": {"type": "object", "properties": {"kind": {"const": "row"}}, "required": ["kind"]},
    "model": "smallest",
    "confidence": True,
}
TEXTS = ["A red bicycle", "A kettle"]
TENANTS_JOBS = {"ann-1": "ann", "ann-2": "ann", "ann-3": "ann", "bo-1": "bo", "anyone": None}
KEYED_JOB = {"prompt": "a", "choices": ["once"]}
TUNED = {"max_batch": 11, "step_tokens": 77}


@contextlib.contextmanager
def app_on(url, folder):
    """Yield a web app with key prefixes, and write its settings to `app.json` in the folder."""
    settings = {
        "broker_url": url,
        "result_backend": url,
        "broker_transport_options": {"global_keyprefix": "shop:"},
        "result_backend_transport_options": {"global_keyprefix": "done"},
    }
    (folder / "app.json").write_text(json.dumps(settings))
    with Celery(config_source=settings, set_as_current=False) as app:
        yield app
        app.backend.result_consumer.subscribed_to.clear()
        app.backend.result_consumer.stop()


def job(app, job_id, **fields):
    fields = {"prompt": "a", **fields}
    return app.signature("mlxq.generate", kwargs=fields, queue="mlxq", task_id=job_id)


def dump(redis):
    """Return every key but kombu's own as its type and its value."""
    read = {
        "string": redis.get,
        "list": lambda key: redis.lrange(key, 0, -1),
        "set": lambda key: sorted(redis.smembers(key)),
        "hash": redis.hgetall,
        "zset": lambda key: dict(redis.zrange(key, 0, -1, withscores=True)),
        "stream": redis.xrange,
    }
    kinds = {key: redis.type(key).decode() for key in redis.keys() if b"_kombu" not in key}  # noqa: SIM118
    return _as_text({key: [kind, read[kind](key)] for key, kind in kinds.items()})


def save(redis, folder):
    """Write `redis.json`, without this machine's name."""
    keys = json.dumps(dump(redis), indent=1, sort_keys=True)
    (folder / "redis.json").write_text(keys.replace(f"@{socket.gethostname()}", "@mac") + "\n")


def restore(redis, dumped):
    """Write the keys back. The clock has moved on, so only the workers' names are made recent."""
    for key, (kind, value) in dumped.items():
        if key.endswith((":workers", ":workers:tasks")):
            value = dict.fromkeys(value, time.time())
        if kind == "stream":
            for entry_id, entry in value:
                redis.xadd(key, entry, entry_id)
        elif kind == "hash":
            redis.hset(key, mapping=value)
        elif kind in ("list", "set"):
            (redis.rpush if kind == "list" else redis.sadd)(key, *value)
        else:
            (redis.zadd if kind == "zset" else redis.set)(key, value)


def _as_text(value):
    if isinstance(value, dict):
        return {_as_text(key): _as_text(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text(inner) for inner in value]
    return value.decode() if isinstance(value, bytes) else value
