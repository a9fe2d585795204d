"""One attempt's part of a job's Redis Stream.

Its entries count up from the id of its first. So Redis itself refuses one that is sent twice, and
those of an attempt that wakes up after another has begun.
"""

from typing import Any

from mlxq.names import stream_key
from mlxq.outage import Outages, is_outage
from mlxq.records import Records

STREAM_SECONDS = 3600


class Stream:
    def __init__(self, records: Records, outages: Outages, job_id: str) -> None:
        self._redis = records.redis
        self._outlast = outages.outlast
        self._key = records.prefix + stream_key(job_id)
        self._written = {"reasoning": "", "text": ""}
        self._time, self._serial = "", 0

    def start(self) -> None:
        kind = "reset" if self._outlast(lambda: self._redis.exists(self._key)) else "start"
        (first,) = self._add({"*": {"type": kind}})
        if isinstance(first, bytes):
            self._time, serial = first.decode().split("-")
            self._serial = int(serial)

    def update(self, reasoning: str, text: str) -> None:
        """With all that the job has so far."""
        now, entries = {"reasoning": reasoning, "text": text}, []
        if not all(now[kind].startswith(written) for kind, written in self._written.items()):
            entries.append({"type": "reset"})
            self._written = dict.fromkeys(now, "")
        for kind, written in self._written.items():
            if more := now[kind][len(written) :]:
                entries.append({"type": kind, "text": more})
        if entries and self._time:
            numbered = enumerate(entries, start=self._serial + 1)
            self._add({f"{self._time}-{serial}": entry for serial, entry in numbered})
        self._written, self._serial = now, self._serial + len(entries)

    def end(self, state: str) -> None:
        last: Any = self._outlast(lambda: self._redis.xrevrange(self._key, count=1))
        if not last or last[0][1][b"type"] != b"end":
            self._add({"*": {"type": "end", "state": state}})

    def _add(self, entries: dict[str, Any]) -> list[Any]:
        def add() -> list[Any]:
            with self._redis.pipeline(transaction=False) as pipeline:
                for entry_id, entry in entries.items():
                    pipeline.xadd(self._key, entry, entry_id)
                pipeline.expire(self._key, STREAM_SECONDS)
                replies = pipeline.execute(raise_on_error=False)[:-1]
            for reply in replies:
                if isinstance(reply, Exception) and is_outage(reply):
                    raise reply
            return list(replies)

        return self._outlast(add)
