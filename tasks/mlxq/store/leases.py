"""A worker's leases on messages. A message is on a queue or under a lease, never in between."""

import itertools
import json
import math
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from mlxq.store.broker import Broker
from mlxq.store.database import decoded, digest
from mlxq.store.dead_letters import DEAD_BYTES, DEAD_ENTRIES, DEAD_SECONDS
from mlxq.store.message import name_in
from mlxq.store.pauses import Pause
from mlxq.store.round_trips import SharedScript

TAKE_BYTES = 8 << 20
"""One call takes no more after this many bytes, so that Redis is never busy for long."""


@dataclass(frozen=True)
class Lease:
    id: str
    queue: str
    priority: int
    """The index of the queue's list that the message came from."""
    message: bytes
    waiting_since: float = math.inf
    """When a worker first saw the message on its queue, by Redis's clock."""


@dataclass(frozen=True)
class SentWithAck:
    """What is sent by the script that drops a message, and so exactly once."""

    topic: str = ""
    events: str = ""
    follow_ups: Iterable[tuple[str, str]] = ()

    def arguments(self) -> list[str]:
        return [self.topic, self.events, *itertools.chain(*self.follow_ups)]


class Leases:
    """One thread takes leases, one renews them, and any may end one. Every call can be repeated."""

    def __init__(self, broker: Broker, seconds: float) -> None:
        self.seconds = seconds
        self._broker = broker
        self._db = db = broker.db
        self._keys = broker.script_keys
        self._take = db.script("common", "turns", "take")
        self._release = SharedScript(db.script("common", "release"))
        self._park = db.script("common", "turns", "park")
        self.wake = broker.wake
        self.priorities = len(broker.priorities)
        self.pauses: set[Pause] = set()
        """The pauses that stood at the last `take`."""
        # Renewing has its own connection, which gives up on a dead socket well within a lease.
        self._renew = broker.with_timeout(seconds / 4).script("common", "renew")
        self._worker = uuid.uuid4().hex[:16]
        self._serial = 0
        self._origins: dict[bytes, tuple[str, int]] = {}
        self._mine: set[str] = set()
        self._renewed_at = self._connected_since = 0.0
        self.take_until = 1e12
        """A `take` that reaches Redis after this time, by this machine's clock, takes nothing."""
        self.clock_offset = 0.0
        """How many seconds Redis's clock was ahead of this machine's at the last call."""

    def now(self) -> float:
        """Return the time by Redis's clock, without asking Redis."""
        return time.time() + self.clock_offset

    def take(self, queues: list[str], room: int, rooms_ahead: Sequence[int] = ()) -> list[Lease]:
        """Lease up to `room` messages by priority, but no more than this worker's fair share.

        `rooms_ahead` gives the best priorities more room than that, beginning with the very best.
        """
        lists = {queue: self._broker.lists(queue) for queue in queues}
        request = {
            "worker": self._worker,
            "serial": self._serial,
            "seconds": self.seconds,
            "rooms": [*rooms_ahead, *[room] * (self.priorities - len(rooms_ahead))],
            "deadline": self.take_until + self.clock_offset,
            "bytes": TAKE_BYTES,
            "load": len(self._mine),
            "queues": [
                self._broker.described(q) | {"takers": self._db.key("takers", q)} for q in queues
            ],
        }
        now, pauses, taken = self._take(self._keys, [json.dumps(request)])
        self.pauses = set(map(Pause.of_field, decoded(pauses)))
        self.clock_offset = float(now) - time.time()
        for queue, names in lists.items():
            self._origins.update({name.encode(): (queue, i) for i, name in enumerate(names)})
        leases = [
            Lease(decoded(lease_id), *self._origins[name], message, float(since))
            for lease_id, since, name, message in taken
        ]
        self._serial += len(leases)
        self._mine.update(lease.id for lease in leases)
        return leases

    def renew(self) -> tuple[set[str], int]:
        """Renew our leases, and requeue the messages whose leases have run out.

        Return the ids of the leases that we have lost, and how many messages were requeued. After
        an outage or a sleep every lease looks overdue. So a worker requeues none until it has been
        connected for a third of a lease, which gives the others time to renew.
        """
        grace = self.seconds / 3
        may_restore = self._renewed_at - self._connected_since >= grace
        until = self._renewed_at + grace if may_restore else 0
        now, restored, lost = self._renew(self._keys, [self.seconds, until, *self._mine.copy()])
        self.clock_offset = float(now) - time.time()
        if float(now) - self._renewed_at > grace:
            self._connected_since = float(now)
        self._renewed_at = float(now)
        return set(decoded(lost)), restored

    def is_held(self, lease: Lease) -> bool:
        return self._db.redis.zscore(self._keys[1], lease.id) is not None

    def ack(self, lease: Lease, sent: SentWithAck) -> bool:
        """Drop the message, and send what follows it. If the lease is lost, only return False."""
        return self._end(lease, "acknowledge", *sent.arguments())

    def hand_back(self, lease: Lease) -> None:
        self._end(lease, "requeue")

    def forward(self, lease: Lease, queue: str) -> None:
        self._end(lease, "requeue", self._broker.lists(queue)[lease.priority])

    def park(self, lease: Lease, pause: Pause, request: Any) -> None:
        """Put a message where it waits until its tenant or its run is resumed."""
        user = name_in(request, "user") if pause.kind == "tenant" else None
        turn = pause.turn, digest(user.encode()) if user else ""
        self._park(self._keys, [lease.id, *turn, min(lease.waiting_since, self.now())])
        self.abandon(lease)

    def schedule(self, lease: Lease, job_id: str, due: float) -> None:
        """Leave the message in Redis, from where any worker's `take` requeues it when it is due."""
        self._end(lease, "schedule", due, self._db.key("unacked", "eta", job_id))

    def dead_letter(self, lease: Lease, reason: str, request: Any, sent: SentWithAck) -> None:
        entry = {
            "version": 1,
            "time": self.now(),
            "queue": lease.queue,
            "id": request and request.id,
            "tenant": name_in(request),
            "reason": reason,
            "size": len(lease.message),
            "message": lease.message[:DEAD_BYTES].decode(errors="backslashreplace"),
        }
        letter = self._broker.dead_key, json.dumps(entry), DEAD_ENTRIES, DEAD_SECONDS
        self._end(lease, "dead_letter", *letter, *sent.arguments())

    def abandon(self, lease: Lease) -> None:
        """Stop renewing a lease. Unless it has ended, it runs out and its message is requeued."""
        self._mine.discard(lease.id)

    def _end(self, lease: Lease, how: str, *details: Any) -> bool:
        was_held = bool(self._release(self._keys, [lease.id, how, *details]))
        self.abandon(lease)
        return was_held
