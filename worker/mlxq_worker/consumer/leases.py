"""The broker's side of a job: a message is on a queue or under a lease, and never in between."""

import itertools
import json
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mlxq.broker import Broker
from mlxq.names import DEAD_KEY, LEASES_KEY, SCHEDULE_KEY, UNACKED_KEY, takers_key
from mlxq_worker.consumer.scripts import script

TAKE_BYTES = 8 << 20
"""One call stops taking here, so that Redis is never busy for long."""
DEAD_ENTRIES = 1000
DEAD_BYTES = 256 << 10


@dataclass(frozen=True)
class Lease:
    id: str
    queue: str
    priority: int
    """Which of the queue's lists it came from."""
    message: bytes


class Leases:
    """One thread takes, one renews, and any may release. Every call is safe to repeat."""

    def __init__(self, broker: Broker, seconds: float) -> None:
        self.seconds = seconds
        self._broker = broker
        self._redis = broker.client()
        self._keys = [broker.prefix + key for key in (UNACKED_KEY, LEASES_KEY, SCHEDULE_KEY)]
        self._take = script(self._redis, "common", "take")
        self._release = script(self._redis, "common", "release")
        # A connection of its own, which gives up on a dead socket well within a lease.
        self._renew = script(broker.client(reply_seconds=seconds / 4), "common", "renew")
        self._worker = uuid.uuid4().hex[:16]
        self._serial = 0
        self._origins: dict[bytes, tuple[str, int]] = {}
        self._mine: set[str] = set()
        self._renewed_at = self._in_touch_since = 0.0

    def take(self, queues: list[str], room: int) -> list[Lease]:
        """Up to `room` messages, best priority first, and no more than this worker's share."""
        lists = {queue: self._broker.lists(queue) for queue in queues}
        ask = {
            "worker": self._worker,
            "serial": self._serial,
            "seconds": self.seconds,
            "room": room,
            "bytes": TAKE_BYTES,
            "load": len(self._mine),
            "priorities": len(self._broker.priorities),
            "queues": [
                {"lists": lists[queue], "takers": self._broker.prefix + takers_key(queue)}
                for queue in queues
            ],
        }
        taken = self._take(self._keys, [json.dumps(ask)])
        for queue, names in lists.items():
            self._origins.update({name.encode(): (queue, i) for i, name in enumerate(names)})
        leases = [Lease(id_.decode(), *self._origins[name], raw) for id_, name, raw in taken]
        self._serial += len(leases)
        self._mine.update(lease.id for lease in leases)
        return leases

    def renew(self) -> tuple[set[str], int]:
        """Keep our leases and put back dead workers' messages. Return ours that are lost, and how
        many went back.

        After an outage or a sleep every lease looks overdue. So a worker judges the others only
        once it has been in touch for a third of a lease, which gives them time to renew.
        """
        grace = self.seconds / 3
        may_judge = self._renewed_at - self._in_touch_since >= grace
        until = self._renewed_at + grace if may_judge else 0
        now, restored, lost = self._renew(self._keys, [self.seconds, until, *self._mine.copy()])
        if float(now) - self._renewed_at > grace:
            self._in_touch_since = float(now)
        self._renewed_at = float(now)
        return {lease.decode() for lease in lost}, restored

    def is_held(self, lease: Lease) -> bool:
        return self._redis.zscore(self._keys[1], lease.id) is not None

    def acknowledge(self, lease: Lease, follow_ups: Iterable[tuple[str, str]] = ()) -> bool:
        """Drop the message and push those that follow it, or do neither if the lease is lost."""
        return self._end(lease, "acknowledge", *itertools.chain(*follow_ups))

    def hand_back(self, lease: Lease) -> None:
        self._end(lease, "requeue")

    def forward(self, lease: Lease, queue: str) -> None:
        self._end(lease, "requeue", self._broker.lists(queue)[lease.priority])

    def schedule(self, lease: Lease, seconds: float) -> None:
        """Leave the message in Redis, from where any worker's `take` requeues it when it is due."""
        self._end(lease, "schedule", seconds)

    def bury(
        self, lease: Lease, reason: str, job_id: str | None, follow_ups: Iterable[tuple[str, str]]
    ) -> None:
        entry = {
            "version": 1,
            "time": time.time(),
            "queue": lease.queue,
            "id": job_id,
            "reason": reason,
            "size": len(lease.message),
            "message": lease.message[:DEAD_BYTES].decode(errors="backslashreplace"),
        }
        grave = self._broker.prefix + DEAD_KEY, json.dumps(entry), DEAD_ENTRIES
        self._end(lease, "bury", *grave, *itertools.chain(*follow_ups))

    def abandon(self, lease: Lease) -> None:
        """Stop renewing it. If it has not ended, it runs out and its message goes back."""
        self._mine.discard(lease.id)

    def _end(self, lease: Lease, how: str, *details: Any) -> bool:
        was_held = bool(self._release(self._keys, [lease.id, how, *details]))
        self.abandon(lease)
        return was_held
