"""Finds messages wherever they are on the broker, and rewrites them in their places."""

import json
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from mlxq.names import QUEUE, for_documents, queue_of, queue_of_kind
from mlxq.store.broker import Broker
from mlxq.store.database import decoded, digest, for_lua
from mlxq.store.message import request_in
from mlxq.tasks import KINDS, TASKS

STRETCH = {"messages": 512, "bytes": 4 << 20}
"""One call looks at about this much, so that Redis is never busy for long."""
SLACK = 32
"""A message is still rewritten if others have moved it this far since it was read."""

Rewrite = Callable[[bytes, Any], bytes | None]
"""Given a message and its request, it returns what takes its place, if anything does."""


class Found(NamedTuple):
    request: Any
    queue: str
    since: float | None
    """When a worker first saw the message on its queue, if one has."""
    lease: str | None = None


def queues_for(names: Collection[str]) -> set[str]:
    """Return every queue that a job can reach, given the workers' names."""
    named = list(map(queue_of, names))
    return {QUEUE, *named, *map(for_documents, named), *map(queue_of_kind, KINDS)}


def id_marks(job_id: str) -> list[str]:
    """Return some texts, one of which is in the message of a job with this id."""
    return list({json.dumps(job_id), json.dumps(job_id, ensure_ascii=False)})


class QueuedMessages:
    """Workers go on meanwhile, so each search follows the way that a message takes."""

    def __init__(self, broker: Broker, queues: Collection[str]) -> None:
        self._broker, self._db, self._queues = broker, broker.db, list(queues)
        self._lists = {name: queue for queue in queues for name in broker.lists(queue)}

    def may_hold(self, job_id: str) -> bool:
        """Return False only if the job is surely not there. This costs little."""
        marker = self._db.key("unacked", "eta", job_id)
        arguments = [json.dumps(job_id), marker, *self._lists]
        return bool(self._db.script("common", "holds")(self._broker.script_keys, arguments))

    def count(self) -> int:
        taken: Any = self._db.redis.hlen(self._broker.script_keys[0])
        return int(taken + sum(self._broker.depths(self._queues).values()))

    def has_takers(self) -> bool:
        """Return whether a worker with room has just asked one of these queues for jobs."""
        loads = (decoded(self._db.redis.hvals(self._db.key("takers", q))) for q in self._queues)
        now = self._db.now()
        return any(float(each.split()[1]) > now for of_queue in loads for each in of_queue)

    def find(self, marks: list[str], rewrite: Rewrite = lambda *_: None) -> Iterator[Any]:
        """Yield the request of each message that holds one of the marks. One may come twice."""
        yield from (each.request for each in self.waiting(marks, rewrite))
        yield from (each.request for each in self.taken(marks, rewrite))

    def waiting(self, marks: list[str], rewrite: Rewrite = lambda *_: None) -> Iterator[Found]:
        """Yield the messages that are on the queues."""
        for name in self._lists:
            yield from self._in_list(name, name, marks, rewrite)
        parked = self._db.script("common", "turns", "parked")
        for name in self._lists:
            for own in decoded(parked(self._broker.script_keys, [name])):
                yield from self._in_list(own, name, marks, rewrite)

    def taken(self, marks: list[str], rewrite: Rewrite = lambda *_: None) -> Iterator[Found]:
        """Yield the messages that workers hold, and those that wait for their eta."""
        taken, needles = self._broker.script_keys[0], [mark.encode() for mark in marks]
        for lease, entry in self._db.redis.hscan_iter(taken, count=64):
            if any(needle in entry for needle in needles):
                for _, head, request in self._visit(taken, [entry], rewrite, True, field=lease):
                    yield Found(request, self._lists.get(head, ""), None, decoded(lease))

    def _in_list(self, name: str, of: str, marks: list[str], rewrite: Rewrite) -> Iterator[Found]:
        """`name` is the list `of` itself, or one on which that list's messages are parked."""
        search, start = self._db.script("search"), 0
        seen = {"seen": self._db.key("waiting", "seen", name)} if name == of else {}
        while start >= 0:
            asked = {"start": start, "marks": marks, **seen, **STRETCH}
            end, entries, times = search([name], [for_lua(asked)])
            span = max(0, start - SLACK), end + SLACK if end >= 0 else start + 600 + SLACK
            for place, head, request in self._visit(name, entries, rewrite, name != of, span=span):
                since = head or times[place]
                yield Found(request, self._lists[of], float(since) if since else None)
            start = end

    def _visit(
        self,
        name: str,
        entries: list[bytes],
        rewrite: Rewrite,
        has_heads: bool,
        field: bytes = b"",
        span: tuple[int, int] = (0, 0),
    ) -> Iterator[tuple[int, str, Any]]:
        """A parked or a taken message comes after a line of mlxq's own, which is yielded too."""
        changes: list[Any] = []
        for place, entry in enumerate(entries):
            cut = entry.index(b"\n") + 1 if has_heads else 0
            if request := request_in(entry[cut:], TASKS):
                if new := rewrite(entry[cut:], request):
                    changes += [field, digest(entry), entry[:cut] + new]
                yield place, decoded(entry[:cut]).removesuffix("\n"), request
        if changes:
            self._db.script("rewrite")([name], [*span, *changes])
