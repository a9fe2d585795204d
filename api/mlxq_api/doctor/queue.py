"""Checks Redis, and whether producers and workers meet in it."""

from collections.abc import Iterator

from mlxq.errors import SetupError
from mlxq.names import is_ours
from mlxq.settings import Settings
from mlxq.store.celery_config import read_celery_config
from mlxq.store.connection import celery_app, check_connection
from mlxq.store.database import Database
from mlxq.store.diagnosis import (
    FULL,
    RELAY_QUEUE,
    durability_problems,
    has_no_room,
    queues_on_server,
    wiring_of,
    workers_on_server,
)
from mlxq.store.overview import notices_of
from mlxq.store.store import Store
from mlxq_api.doctor import Finding
from mlxq_api.doctor.app import check_app

_Place = tuple[str | None, str | None]
"""A broker's database and key prefix."""

_CURE = "Start the worker with the app's --celery-config, and no flag or variable that overrides it"


def check_queue(settings: Settings) -> Iterator[Finding]:
    """Compare the workers with a producer that has these settings. A flag beats the app's own."""
    try:
        check_connection(app := celery_app(settings))
        producer = Store(app)
        theirs = read_celery_config(settings.celery_config) if settings.celery_config else None
    except SetupError as error:
        yield Finding("FAIL", "Redis", str(error))
        return
    servers = [producer.broker.db, producer.results]
    risks = dict.fromkeys(risk for server in servers for risk in durability_problems(server))
    yield from (Finding("FAIL", "Redis", risk) for risk in risks)
    if is_full := any(map(has_no_room, servers)):
        yield Finding("FAIL", "Redis", FULL)
    elif not risks:
        yield Finding("ok", "Redis", "it answers, keeps its data and evicts nothing")

    wanted = wiring_of(producer)
    compared = wanted.keys() - (() if theirs else ("kind of result backend", RELAY_QUEUE))
    workers = [report for db in servers for report in workers_on_server(db)]
    # A worker with another database or prefix is another app's, if this one has a worker too.
    own = [each for each in workers if _place(each.wiring) == _place(wanted)] or workers
    hostnames = list({each.hostname: None for each in own})
    problems = [
        f"the producer's {name} is {value!r}, and that of the worker {each.hostname} is {other!r}"
        for each in own
        for name, value in wanted.items()
        if name in compared and (other := each.wiring.get(name, value)) != value
    ]
    read = {_place(wiring) for wiring in (wanted, *(each.wiring for each in workers))}
    problems = list(dict.fromkeys(problems)) or [
        # A full Redis refuses to bind the queue for a ping's reply.
        *_unreached(producer, [] if is_full else hostnames),
        *_stray_jobs(producer.broker.db, read),
    ]
    yield from (Finding("FAIL", "settings", f"{problem}. {_CURE}") for problem in problems)
    if not workers:
        yield Finding("warn", "workers", "none is running. Start one with `mlxq worker`")
    elif not problems:
        yield Finding("ok", "workers", f"{len(hostnames)} running, with the producer's settings")
    for worker in producer.workers.live():
        for notice in notices_of(worker):
            yield Finding("FAIL" if worker.problem else "warn", "workers", notice)
    for pause in producer.broker.pauses.read():
        yield Finding("warn", "queues", f"{pause} is paused. `{pause.undoing}` ends that")
    if not is_full:
        yield from _strangers(producer)
    yield from check_app(producer, settings, theirs)


def _strangers(producer: Store) -> Iterator[Finding]:
    """Report each Celery worker that reads a queue of mlxq's, as after a broadcast add_consumer."""
    for hostname, queues in (producer.control.inspect(timeout=1).active_queues() or {}).items():
        for queue in () if hostname.startswith("mlxq-") else (each["name"] for each in queues):
            if is_ours(queue):
                yield Finding(
                    "FAIL",
                    "queues",
                    f"the Celery worker {hostname} reads {queue}, and fails each job it takes. "
                    f"Run `celery control cancel_consumer {queue} --destination {hostname}`",
                )


def _unreached(producer: Store, hostnames: list[str]) -> Iterator[str]:
    seen = {report.hostname: report for report in producer.workers.live()}
    for hostname in hostnames:
        if hostname not in seen:
            yield f"the worker {hostname} keeps its results on another Redis than the producer"
        elif not (seen[hostname].on_demand or producer.control.ping([hostname], timeout=5)):
            yield f"the worker {hostname} does not answer on the producer's broker"


def _place(wiring: dict[str, str]) -> _Place:
    return wiring.get("broker database"), wiring.get("broker key prefix")


def _stray_jobs(broker: Database, read: set[_Place]) -> Iterator[str]:
    """Report the jobs that another producer has left where nobody looks."""
    for found, prefix in queues_on_server(broker):
        if (found, prefix) not in read:
            yield f"a producer left jobs in database {found}, with the key prefix {prefix!r}"
