"""Has Redis rewrite its files after an erasure, since they hold every text that it was sent."""

import contextlib

from redis import ResponseError

from mlxq.celery_internals.full_redis import write_even_if_full
from mlxq.store.database import Database
from mlxq.store.store import Store

REWRITE_SECONDS = 300
"""A rewrite forks Redis and writes all of its data, so workers ask for one at most this often."""
WANTED_SECONDS = 7 * 86400


def want_rewrite(store: Store) -> None:
    for db in (store.broker.db, store.results):
        write_even_if_full(db.redis, "SET", db.key("rewrite", "wanted"), 1, "EX", WANTED_SECONDS)


def rewrite_if_wanted(store: Store) -> None:
    """Each worker calls this now and then."""
    for db in (store.broker.db, store.results):
        wanted, latest = db.key("rewrite", "wanted"), db.key("rewrite", "latest")
        if db.redis.exists(wanted) and not db.redis.exists(latest):
            write_even_if_full(db.redis, "SET", latest, 1, "EX", REWRITE_SECONDS)
            db.redis.delete(wanted)
            if _ask(db):
                want_rewrite(store)


def rewrite_now(store: Store) -> str | None:
    """Return Redis's reason if it refuses."""
    try:
        both = (store.broker.db, store.results)
        servers = {db.redis.info("server").get("run_id"): db for db in both}
    except ResponseError as refusal:
        return str(refusal)
    return next(filter(None, [_ask(db) for db in servers.values()]), None)


def _ask(db: Database) -> str | None:
    snapshots = {}
    with contextlib.suppress(ResponseError):  # A managed Redis may have no CONFIG.
        snapshots = db.redis.config_get("save")
    try:
        if db.redis.info("persistence").get("aof_enabled"):
            db.redis.bgrewriteaof()
        if any(snapshots.values()):
            db.redis.bgsave(schedule=True)
    except ResponseError as refusal:
        return str(refusal)
    return None
