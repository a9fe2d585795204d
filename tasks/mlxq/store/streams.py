"""A job's Redis Stream, which carries its text while it runs."""

from typing import Any

from mlxq.events import Entry, changes
from mlxq.store.database import Database, decoded
from mlxq.store.retry import is_outage, retry_on_outage

STREAM_SECONDS = 3600


class StreamWriter:
    """Writes one attempt's part of a stream, and waits out any outage.

    The ids of its entries count up from that of its first. So Redis itself refuses an entry that
    is sent twice, and those of an attempt that wakes up after another has begun.
    """

    def __init__(self, db: Database, job_id: str) -> None:
        self._redis = db.redis
        self._key = db.key("stream", job_id)
        self._written = {"reasoning": "", "text": ""}
        self._time, self._serial = "", 0

    def start(self) -> None:
        kind = "reset" if retry_on_outage(lambda: self._redis.exists(self._key)) else "start"
        (first,) = self._add({"*": {"type": kind}})
        if isinstance(first, str):
            self._time, serial = first.split("-")
            self._serial = int(serial)

    def update(self, reasoning: str, text: str) -> None:
        """Write what is new in the job's whole reasoning and text so far."""
        now = {"reasoning": reasoning, "text": text}
        entries = {}
        for kind, more in changes(self._written, now):
            self._serial += 1
            entry = {"type": kind, "text": more} if more else {"type": kind}
            entries[f"{self._time}-{self._serial}"] = entry
        if entries and self._time:
            self._add(entries)
        self._written = now

    def end(self, state: str) -> None:
        last = decoded(retry_on_outage(lambda: self._redis.xrevrange(self._key, count=1)))
        if not last or last[0][1]["type"] != "end":
            self._add({"*": {"type": "end", "state": state}})

    def _add(self, entries: dict[str, Any]) -> Any:
        def add() -> Any:
            with self._redis.pipeline(transaction=False) as pipeline:
                for entry_id, entry in entries.items():
                    pipeline.xadd(self._key, entry, entry_id)
                pipeline.expire(self._key, STREAM_SECONDS)
                replies = pipeline.execute(raise_on_error=False)[:-1]
            for reply in replies:
                if isinstance(reply, Exception) and is_outage(reply):
                    raise reply
            return decoded(replies)

        return retry_on_outage(add)


def read_streams(db: Database, cursors: list[tuple[str, str | None]]) -> list[list[Entry]]:
    """Return the entries of each job's stream after its cursor, or none if it has no cursor."""
    with db.redis.pipeline(transaction=False) as pipeline:
        for job_id, cursor in cursors:
            if cursor:
                pipeline.xread({db.key("stream", job_id): cursor})
        replies: Any = (reply[0][1] if reply else [] for reply in decoded(pipeline.execute()))
    return [
        [(i, entry["type"], entry.get("text", "")) for i, entry in next(replies)] if cursor else []
        for _, cursor in cursors
    ]
