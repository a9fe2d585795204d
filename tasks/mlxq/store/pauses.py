"""Pauses of queues, tenants and runs. They live on the broker, where take.lua obeys them."""

import shlex
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, cast

from mlxq.celery_internals.full_redis import write_even_if_full
from mlxq.names import RUN_HEADER, main_queue, queue_of, valid_name
from mlxq.store.database import Database, decoded, digest
from mlxq.store.message import name_in

Kind = Literal["queue", "tenant", "run"]


class Pause(NamedTuple):
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"

    @property
    def field(self) -> str:
        return f"{self.kind}:{self.name}"

    @property
    def undoing(self) -> str:
        """The command that ends it."""
        flag = "" if self.kind == "queue" else f"--{self.kind} "
        return f"mlxq resume {flag}{shlex.quote(self.name)}"

    @classmethod
    def of_field(cls, field: str) -> "Pause":
        kind, _, name = field.partition(":")
        return cls(cast(Kind, kind), name)

    @classmethod
    def of_queue(cls, queue: str) -> "Pause":
        return cls("queue", main_queue(queue))

    @property
    def turn(self) -> str:
        """The name under which a tenant's or a run's messages are parked. See turns.lua."""
        return "run-" * (self.kind == "run") + digest(self.name.encode())


def pause_over(
    pauses: Collection[Pause], queue: str, tenant: str | None, run: str | None = None
) -> Pause | None:
    """Return the pause that holds such a job, if there is one."""
    own = Pause.of_queue(queue), Pause("tenant", tenant or ""), Pause("run", run or "")
    return next((pause for pause in own if pause in pauses), None)


def pause_of_message(pauses: Collection[Pause], queue: str, request: Any) -> Pause | None:
    """A job that names a model is also held by that model's queue, wherever it was sent."""
    if not pauses:
        return None
    model = (request.kwargs or {}).get("model")
    if isinstance(model, str) and Pause("queue", queue_of(model)) in pauses:
        return Pause("queue", queue_of(model))
    return pause_over(pauses, queue, name_in(request), run_of(request))


def run_of(request: Any) -> str | None:
    return valid_name(request.get(RUN_HEADER))


class Pauses:
    def __init__(self, broker: Database) -> None:
        self._db, self._key = broker, broker.key("waiting", "paused")

    def add(self, pause: Pause) -> None:
        write_even_if_full(self._db.redis, "HSETNX", self._key, pause.field, self._db.now())

    def remove(self, pause: Pause) -> bool:
        """Return whether there was such a pause."""
        return bool(self._db.redis.hdel(self._key, pause.field))

    def read(self) -> dict[Pause, float]:
        """Return when each pause began, by Redis's clock."""
        stored = decoded(self._db.redis.hgetall(self._key))
        return {Pause.of_field(field): float(since) for field, since in sorted(stored.items())}
