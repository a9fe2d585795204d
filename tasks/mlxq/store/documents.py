"""Documents that wait in Redis for their jobs. A tenant's equal files are stored once."""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

from mlxq.errors import JobError
from mlxq.store.database import Database, digest
from mlxq.store.records import JobRecords
from mlxq.store.retry import ignoring_outages

PIECE_BYTES = 2 << 20
"""A document is written and read in pieces, so that Redis is never busy for long."""
KEPT_SECONDS = 30 * 24 * 3600
"""A document whose job never ends, as after a purge, goes so long after that job was due."""


class Documents:
    def __init__(self, db: Database, records: JobRecords) -> None:
        self._db, self._keys = db, records.script_keys
        self._hold = db.script("records", "hold_document")
        self._release = db.script("records", "release_document")

    @contextlib.contextmanager
    def stored(
        self, job_id: str, tenant: str | None, sha256: str, data: bytes, delay: float
    ) -> Iterator[None]:
        """Store a document for the job that the block sends. The job's ending frees it."""
        name, starts = self._name(tenant, sha256), range(0, len(data) or 1, PIECE_BYTES)
        held: Any = self._hold(self._keys, [job_id, name, KEPT_SECONDS + int(delay)])
        is_new, pieces, seconds = held or (False, len(starts), 0)  # An ended job needs none.
        try:
            for number, start in enumerate(starts if pieces < len(starts) else ()):
                with self._db.redis.pipeline() as transaction:
                    transaction.hset(name, str(number), data[start : start + PIECE_BYTES])
                    transaction.expire(name, seconds)
                    transaction.execute()
            self._release(self._keys, [name])  # Its job may have been erased meanwhile.
            yield
        except BaseException:
            with ignoring_outages():
                self._release(self._keys, [name, *[job_id] * is_new])
            raise

    def pass_on(self, job_id: str, new_id: str) -> None:
        """Let a new job hold the documents that a failed one has kept."""
        for name in self._db.redis.smembers(self._db.key("document", "of", job_id)):
            self._hold(self._keys, [new_id, name, KEPT_SECONDS])

    def read(self, job_id: str, tenant: str | None, sha256: str) -> bytes:
        """A job can read only a document that was stored for it."""
        name, redis = self._name(tenant, sha256), self._db.redis
        count: Any = redis.hlen(name) if redis.sismember(f"{name}:jobs", job_id) else 0
        pieces: Any = (redis.hget(name, str(number)) or b"" for number in range(count))
        if not count or hashlib.sha256(data := b"".join(pieces)).hexdigest() != sha256:
            raise JobError("job_lost", "Redis no longer has this job's document; send it again")
        return data

    def _name(self, tenant: str | None, sha256: str) -> str:
        return self._db.key("document", digest((tenant or "").encode()), sha256)
