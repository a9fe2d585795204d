"""Redis, and whether producers and workers meet in it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from celery import Celery
from redis import ConnectionPool, Redis, ResponseError

from mlxq.broker import Broker
from mlxq.celery_config import read_celery_config
from mlxq.connection import celery_app, check_connection, ways_to_forget, wiring_of
from mlxq.errors import SetupError
from mlxq.names import LIVE_KEY, QUEUE
from mlxq.records import LIVE_SECONDS, Records, Report
from mlxq.settings import Settings
from mlxq_api.doctor import Finding

_CURE = "Start the worker with the app's --celery-config, and no flag or variable that overrides it"


def check_queue(settings: Settings) -> Iterator[Finding]:
    """The producer is the app of `--celery-config`, or else one with mlxq's own settings."""
    try:
        ours = celery_app(settings)
        producer = ours
        if settings.celery_config:
            theirs = read_celery_config(settings.celery_config)
            if not theirs.get("result_backend"):
                advice = "so it can read no answer. Set one to Redis"
                yield Finding("warn", "settings", f"the producer has no result_backend, {advice}")
            own = {"result_backend": None} | ({"redis_url": None} if "broker_url" in theirs else {})
            producer = celery_app(settings.model_copy(update=own))
        for app in (ours, producer):
            check_connection(app)
    except SetupError as error:
        yield Finding("FAIL", "Redis", str(error))
        return
    broker = Broker(producer)
    servers = [broker.client(), producer.backend.client, Broker(ours).client(), ours.backend.client]
    ways = dict.fromkeys(way for server in servers for way in ways_to_forget(server))
    yield from (Finding("FAIL", "Redis", way) for way in ways)
    if not ways:
        yield Finding("ok", "Redis", "it answers, keeps its data and evicts nothing")

    workers = {report.hostname: report for server in servers for report in _reports(server)}
    wanted = wiring_of(producer)
    wirings = {f"the worker {name}": report.wiring for name, report in workers.items()}
    problems = [
        f"the producer's {name} is {value!r}, and that of {who} is {wiring[name]!r}"
        for who, wiring in (wirings or {"a worker with these flags": wiring_of(ours)}).items()
        for name, value in wanted.items()
        if wiring.get(name, value) != value
    ]
    problems = problems or [
        *_unreached(producer, list(workers)),
        *_strays(broker, wanted),
    ]
    yield from (Finding("FAIL", "settings", f"{problem}. {_CURE}") for problem in problems)
    if not workers:
        yield Finding("warn", "workers", "none is running. Start one with `mlxq worker`")
    elif not problems:
        yield Finding("ok", "workers", f"{len(workers)} running, with the producer's settings")


def _databases(server: Redis) -> Iterator[tuple[str, Redis]]:
    """Each one of this server that holds keys."""
    pool = server.connection_pool
    with contextlib.suppress(ResponseError):
        keyspace: Any = server.info("keyspace")
        for number in (name.removeprefix("db") for name in keyspace):
            parameters = {**pool.connection_kwargs, "db": int(number)}
            with Redis.from_pool(ConnectionPool(pool.connection_class, **parameters)) as client:
                yield number, client


def _reports(server: Redis) -> Iterator[Report]:
    """Under any key prefix."""
    for _, client in _databases(server):
        now: Any = client.time()
        for key in client.scan_iter(f"*{LIVE_KEY}", 10_000):
            stored: Any = client.hvals(key)
            reports = map(Report.model_validate_json, stored)
            yield from (report for report in reports if now[0] - report.time <= LIVE_SECONDS)


def _unreached(producer: Celery, hostnames: list[str]) -> Iterator[str]:
    seen = {report.hostname for report in Records(producer.backend).live_workers()}
    for hostname in hostnames:
        if hostname not in seen:
            yield f"the worker {hostname} keeps its results on another Redis than the producer"
        elif not producer.control.ping([hostname], timeout=5):
            yield f"the worker {hostname} does not answer on the producer's broker"


def _strays(broker: Broker, wiring: dict[str, str]) -> Iterator[str]:
    """Jobs that some other producer has left where these settings do not look."""
    for number, client in _databases(broker.client()):
        for key in client.scan_iter(f"*{QUEUE}", 10_000):
            prefix = key.decode(errors="replace").removesuffix(QUEUE)
            is_elsewhere = (number, prefix) != (wiring["broker database"], broker.prefix)
            if is_elsewhere and client.type(key) == b"list":
                yield f"a producer left jobs in database {number}, with the key prefix {prefix!r}"
