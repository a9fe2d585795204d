"""Finding out whether a Redis can lose jobs, and whether producers and workers meet in it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from redis import ConnectionPool, Redis, ResponseError

from mlxq.names import QUEUE, RELAY_TASK
from mlxq.store.database import Database, decoded
from mlxq.store.store import Store
from mlxq.store.workers import Report, WorkerRegister

RELAY_QUEUE = f"queue for {RELAY_TASK}"
FULL = (
    "Redis is at its maxmemory. Workers go on with the queue, but no new job can be sent: "
    "raise maxmemory, or forget the results that have been read"
)


def durability_problems(db: Database) -> list[str]:
    """Return a sentence for each setting that lets this Redis lose jobs."""
    info, found = _info(db), []
    if info.get("aof_enabled") == 0:
        found.append(
            "Redis has appendonly off, so it can lose jobs when it restarts: set it to yes"
        )
    if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
        found.append("Redis drops keys when it is full: set its maxmemory-policy to noeviction")
    return found


def has_no_room(db: Database) -> bool:
    """Return whether this Redis is at its `maxmemory`, and so refuses new jobs."""
    info = _info(db)
    limit, used = info.get("maxmemory", 0), info.get("used_memory", 0)
    return bool(info.get("maxmemory_policy") == "noeviction" and 0 < limit <= used)


def wiring_of(store: Store) -> dict[str, str]:
    """Return the settings that a producer and a worker must share, besides their servers."""
    options = store.app.conf.broker_transport_options
    relay = {}
    if store.app.conf.get("mlxq_relays"):
        relay[RELAY_QUEUE] = store.app.amqp.router.route({}, RELAY_TASK)["queue"].name
    return relay | {
        "broker database": str(store.broker.db.redis.get_connection_kwargs()["db"]),
        "broker key prefix": options.get("global_keyprefix", ""),
        "priority separator": options.get("sep", "\x06\x16"),
        "priority steps": str(list(options.get("priority_steps", (0, 3, 6, 9)))),
        "result database": str(store.results.redis.get_connection_kwargs()["db"]),
        "result key prefix": store.results.prefix,
        "kind of result backend": "not Redis" if store.app.conf.get("mlxq_relays") else "Redis",
    }


def workers_on_server(db: Database) -> Iterator[Report]:
    """Yield the live workers in every database of this server, under any key prefix."""
    for _, other in _databases_with(db, Database(db.redis, "").key("live")):
        yield from WorkerRegister(other).live()


def queues_on_server(db: Database) -> Iterator[tuple[str, str]]:
    """Yield the database and the key prefix of every queue `mlxq` on this server that has jobs."""
    own = Database(db.redis, "").key("waiting")  # These keys of ours end in a queue's name too.
    for number, other in _databases_with(db, QUEUE):
        if own not in other.prefix and decoded(other.redis.type(other.prefix + QUEUE)) == "list":
            yield number, other.prefix


def _databases_with(db: Database, name: str) -> Iterator[tuple[str, Database]]:
    """Yield each database and key prefix under which this server has a key of this name."""
    pool = db.redis.connection_pool
    with contextlib.suppress(ResponseError):
        for number in (each.removeprefix("db") for each in decoded(db.redis.info("keyspace"))):
            parameters = {**pool.connection_kwargs, "db": int(number)}
            with Redis.from_pool(ConnectionPool(pool.connection_class, **parameters)) as client:
                for key in decoded(list(client.scan_iter(f"*{name}", 10_000))):
                    yield number, Database(client, key.removesuffix(name))


def _info(db: Database) -> Any:
    try:
        return db.redis.info()
    except ResponseError:  # A hosted Redis may refuse the command.
        return {}
