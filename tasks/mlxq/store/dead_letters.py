"""The list of messages that could not run. An entry holds a prompt, so it expires."""

import json
from collections.abc import Callable
from typing import Any

from mlxq.settings import RESULT_SECONDS
from mlxq.store.broker import Broker

DEAD_ENTRIES = 1000
DEAD_BYTES = 256 << 10
DEAD_SECONDS = RESULT_SECONDS
_STRETCH = 16


def remove_expired(broker: Broker) -> None:
    """The list expires as a whole, but each new entry puts that off."""
    redis: Any = broker.db.redis
    oldest = broker.db.now() - DEAD_SECONDS
    while (last := redis.lindex(broker.dead_key, -1)) and json.loads(last)["time"] < oldest:
        redis.lrem(broker.dead_key, -1, last)
    if redis.ttl(broker.dead_key) == -1:  # An earlier release made it.
        redis.expire(broker.dead_key, DEAD_SECONDS)


def remove(broker: Broker, is_chosen: Callable[[dict[str, Any]], bool]) -> None:
    redis: Any = broker.db.redis
    start = 0
    while entries := redis.lrange(broker.dead_key, start, start + _STRETCH - 1):
        chosen = [entry for entry in entries if is_chosen(json.loads(entry))]
        for entry in chosen:
            redis.lrem(broker.dead_key, 1, entry)
        start += len(entries) - len(chosen)
