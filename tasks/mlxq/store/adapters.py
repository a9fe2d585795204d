"""The adapters that the operator has pushed. Equal ones are stored once."""

from collections.abc import Collection
from typing import Any, NamedTuple

from mlxq.adapters import Adapter, Description
from mlxq.errors import JobError
from mlxq.names import RECIPE_NAME
from mlxq.store.database import Database, decoded
from mlxq.store.documents import PIECE_BYTES

_ALL = "*"
UNNAMED_SECONDS = 3600
"""The weights of a push that was cut short go after so long."""


class Pushed(NamedTuple):
    digest: str
    description: Description


class Listed(NamedTuple):
    digest: str
    tenant: str | None
    is_for_all: bool


def _owner(tenant: str | None) -> str:
    return f"={tenant or ''}"


class Adapters:
    def __init__(self, db: Database) -> None:
        self._db, self._script = db, db.script("adapters")

    def push(self, name: str, adapter: Adapter, tenant: str | None, is_for_all: bool) -> bool:
        """Return whether the name now means other weights.

        An adapter can repeat what it was trained on, so it is one tenant's unless it is for all.
        """
        owner = _ALL if is_for_all else _owner(tenant)
        key, data = self._db.key("adapter", digest := adapter.digest), adapter.data
        pieces = {
            n: data[at : at + PIECE_BYTES] for n, at in enumerate(range(0, len(data), PIECE_BYTES))
        }
        fields: dict[Any, Any] = pieces | {"description": adapter.description.model_dump_json()}
        for _ in range(3):  # Another command may delete these weights meanwhile.
            if (done := self._do("name", name, owner, digest, len(fields))) != "unknown":
                break
            for field, value in fields.items():
                with self._db.redis.pipeline() as transaction:
                    transaction.hset(key, field, value)
                    transaction.expire(key, UNNAMED_SECONDS)
                    transaction.execute()
        if done == "other_tenant":
            message = (
                f"the adapter {name} was pushed for another tenant or for all, and stays so; "
                "choose another name, or delete it"
            )
            raise JobError("other_tenant", message, "adapter")
        if done == "unknown":
            raise JobError("job_lost", "Redis has not kept the adapter; push it again", "adapter")
        return bool(done == "new")

    def find(self, named: str, tenant: str | None) -> Pushed:
        """`named` is a name or a digest. Raises `JobError` unless this tenant may use it."""
        match self._do("find", named, _owner(tenant)):
            case [digest, str(description)]:
                return Pushed(digest, Description.model_validate_json(description))
            case "other_tenant":
                message = "adapter: it belongs to another tenant; see `mlxq push --help`"
                raise JobError("other_tenant", message, "adapter")
        message = f"adapter: {named!r:.200} has not been pushed, or was deleted; see `mlxq push`"
        raise JobError("invalid_job", message, "adapter")

    def as_a_model(
        self, model: str, tenant: str | None, workers: Collection[str]
    ) -> tuple[Pushed, str | None] | None:
        """Return the adapter that a request's `model` names, and its workers if it has its own.

        A worker's name comes first. Raises `JobError` if the adapter is another tenant's.
        """
        if model in workers or not RECIPE_NAME.fullmatch(model):
            return None
        try:
            pushed = self.find(model, tenant)
        except JobError as error:
            if error.code == "other_tenant":
                raise
            return None
        return pushed, pushed.description.model if pushed.description.model in workers else None

    def read(self, pushed: Pushed) -> bytes:
        key, redis = self._db.key("adapter", pushed.digest), self._db.redis
        count: Any = redis.hlen(key)
        pieces: Any = (redis.hget(key, str(number)) or b"" for number in range(count - 1))
        if (found := Adapter(pushed.description, b"".join(pieces))).digest != pushed.digest:
            message = "adapter: Redis no longer has it whole; delete it, and push it again"
            raise JobError("invalid_job", message, "adapter")
        return found.data

    def listed(self) -> dict[str, Listed]:
        """Return each name's latest adapter."""
        latest = sorted(decoded(self._db.redis.hgetall(self._db.key("adapters"))).items())
        with self._db.redis.pipeline(transaction=False) as reads:
            for name, digest in latest:
                reads.hget(self._db.key("adapter", digest, "names"), name)
            owners = decoded(reads.execute())
        pairs = zip(latest, owners, strict=True)
        return {
            name: Listed(digest, owner[1:] or None, owner == _ALL)
            for (name, digest), owner in pairs
            if owner
        }

    def delete(self, name: str) -> None:
        """Delete every adapter that had this name, unless it has another too."""
        self._do("delete", name, "")

    def _do(self, action: str, name: str, owner: str, *more: Any) -> Any:
        return decoded(self._script([self._db.key("adapter")], [action, name, owner, *more]))
