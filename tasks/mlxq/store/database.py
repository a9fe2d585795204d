"""One Redis database as mlxq uses it: the names of its keys, its scripts and its replies."""

import hashlib
import json
import re
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal

from redis import Redis
from redis.commands.core import Script

from mlxq.celery_internals.full_redis import EVEN_IF_FULL

_OfWorkers = Literal["workers", "live", "holders", "unacked", "takers", "waiting", "folders"]
_OfOperators = Literal["controls", "loading", "run", "runs", "fields"]
_OfTenants = Literal["tenant", "tenants", "usage", "keys", "idempotency", "rewrite"]
_OfJobs = Literal["job", "stop", "stamp", "sent", "attempts", "ignored", "partial", "stream"]
_OfRecipes = Literal["document", "recipe", "recipes", "adapter", "adapters"]
KeyKind = _OfWorkers | _OfTenants | _OfJobs | _OfRecipes | _OfOperators
"""docs/reference/stability.md says what each kind of key holds, and when it expires."""


@dataclass(frozen=True)
class Database:
    """A client, and the key prefix that the web app uses on the same database."""

    redis: Redis
    prefix: str

    def key(self, kind: KeyKind, *parts: str) -> str:
        """Return a key's whole name. The `v1` in it covers the key's layout and its values."""
        return ":".join((f"{self.prefix}mlxq:v1", kind, *parts))

    def script(self, *names: str) -> Script:
        """Join files of lua/ into one script, after clock.lua.

        Each script is atomic, is safe to repeat, and runs even if Redis is full.
        """
        folder = files("mlxq.store") / "lua"
        source = "".join((folder / f"{name}.lua").read_text("utf-8") for name in ("clock", *names))
        return self.redis.register_script(EVEN_IF_FULL + source)

    def now(self) -> float:
        """Return the time by Redis's clock, which all the workers share."""
        clock: Any = self.redis.time()
        return float(clock[0] + clock[1] / 1e6)


def decoded(reply: Any) -> Any:
    """Return a reply with text in place of bytes, at any depth.

    redis-py could do this, but the client is Celery's own, and its results may be compressed.
    """
    if isinstance(reply, dict):
        return {decoded(key): decoded(value) for key, value in reply.items()}
    if isinstance(reply, list | tuple):
        return [decoded(item) for item in reply]
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply


def starting_with(prefix: str) -> str:
    """Return the pattern by which SCAN finds the keys that begin so."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", prefix) + "*"


def digest(data: bytes) -> str:
    """Return what `redis.sha1hex` gives in a script."""
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def for_lua(value: Any) -> bytes:
    """Return a value as JSON for a script. Redis's decoder would refuse half a surrogate pair."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
