"""The HTTP API's keys for tenants. Only a digest of each is stored."""

import datetime
import hashlib
import re
import secrets

from pydantic import BaseModel

from mlxq.celery_internals.full_redis import write_even_if_full
from mlxq.store.database import Database, decoded

_SHAPE = re.compile(r"mlxq-[0-9a-f]{48}")
_ID_LENGTH = 12


class ApiKey(BaseModel):
    """A line of `mlxq keys list --json`."""

    version: int = 1
    id: str = ""
    """The start of its digest."""
    tenant: str
    priority: int = 0
    """The best that its jobs can have."""
    in_flight: int | None = None
    tokens_per_day: int | None = None
    created: datetime.datetime | None = None
    revoked: datetime.datetime | None = None


def is_key(secret: str) -> bool:
    return _SHAPE.fullmatch(secret) is not None


class ApiKeys:
    """A revoked key stays on record, so that an API which has had keys never opens again."""

    def __init__(self, db: Database) -> None:
        self._db, self._name = db, db.key("keys")

    def create(self, key: ApiKey) -> tuple[ApiKey, str]:
        """Return the stored key and its secret."""
        digest = _digest(secret := f"mlxq-{secrets.token_hex(24)}")
        stored = key.model_copy(update={"id": digest[:_ID_LENGTH], "created": self._now()})
        self._save(digest, stored)
        return stored, secret

    def find(self, secret: str) -> ApiKey | None:
        """Return None for a key that is unknown or revoked."""
        stored = decoded(self._db.redis.hget(self._name, _digest(secret)))
        key = ApiKey.model_validate_json(stored) if stored else None
        return key if key and not key.revoked else None

    def exist(self) -> bool:
        return bool(self._db.redis.exists(self._name))

    def of(self, tenant: str | None = None) -> list[ApiKey]:
        found = [key for key in self._all().values() if tenant in (None, key.tenant)]
        return sorted(found, key=lambda key: (key.tenant, str(key.created)))

    def revoke(self, key_id: str | None = None, tenant: str | None = None) -> list[ApiKey]:
        """Revoke one key by its id or its secret, or all of a tenant's. Return those keys."""
        key_id = _digest(key_id)[:_ID_LENGTH] if key_id and is_key(key_id) else key_id
        found = {
            d: key for d, key in self._all().items() if key.id == key_id or key.tenant == tenant
        }
        for digest, key in found.items():
            key.revoked = key.revoked or self._now()
            self._save(digest, key)
        return list(found.values())

    def _all(self) -> dict[str, ApiKey]:
        stored = decoded(self._db.redis.hgetall(self._name))
        return {digest: ApiKey.model_validate_json(each) for digest, each in stored.items()}

    def _save(self, digest: str, key: ApiKey) -> None:
        write_even_if_full(self._db.redis, "HSET", self._name, digest, key.model_dump_json())

    def _now(self) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(int(self._db.now()), datetime.UTC)


def _digest(secret: str) -> str:
    """A secret has 192 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()
