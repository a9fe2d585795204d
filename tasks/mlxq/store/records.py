"""Each job's record, which says whose it is and outlives its result. lua/records.lua has the rest.

A record is a hash. It holds none of the job's text.

| Field | Meaning |
|---|---|
| `tenant` | The owner of the id, or "" |
| `direct` | mlxq has sent the job, so any further such message with its id is a duplicate. |
| `brief` | mlxq has chosen the id, so the record can go soon after the result is freed. |
| `seconds`, `least_seconds` | How long the result is kept |
| `earlier` | The message of an earlier job under the same id |
| `ended`, `message` | The delivery and the message that ended it |
| `state`, `written` | Its ending, and a digest of what was stored |
| `time` | When it ended or, until then, when a worker first saw it |
| `task`, `queue`, `run`, `code` | What it was, and any error's code |
| `retried` | The id of the job that has retried it |
| `unacked` | That message may come again. |
| `follows`, `chord` | It has follow-ups, and the id of its chord's group |
| `recipe:NAME` | The version of that recipe to which it is bound |
| `freed`, `erased` | Nobody wants its result, or none of its text may be kept. |
"""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from mlxq.errors import JobError
from mlxq.store.database import Database, decoded, digest, for_lua

CLAIM_SECONDS = 60
"""An id that was claimed and not sent is given up after this long."""


@dataclass(frozen=True)
class Terms:
    """What a sender asks of its jobs beside their fields."""

    brief: bool = False
    seconds: int | None = None
    least_seconds: int | None = None
    """The longest and the shortest that the results are kept, unless they are freed."""
    in_flight: int | None = None
    tokens_per_day: int | None = None
    """These are limits on all of the tenant's jobs together."""
    since: float | None = None
    """When the work was accepted, by Redis's clock. A later revoke of its tenant stops it."""


class OverLimit(Exception):
    def __init__(self, limit: str, seconds: int) -> None:
        self.limit = limit
        """The name of the field of `Terms`."""
        self.seconds = seconds
        """How long to wait before another try."""


class Erased(NamedTuple):
    tenant: str
    chord: str
    may_be_queued: bool
    on_any_queue: bool
    """Plain Celery may have sent it to a queue that no worker has ever read."""
    retried_as: str


class JobRecords:
    def __init__(self, db: Database, state_prefix: str, revoke_seconds: int) -> None:
        self._db, self._seconds = db, revoke_seconds
        self.script_keys = [db.key("job").removesuffix("job"), state_prefix]
        """The keys that every script after records.lua takes first."""
        names = ("claim", "sent", "free", "erase", "acked", "own", "lost")
        self._scripts = {name: db.script("records", name) for name in names}

    def claim(self, job_ids: list[str], tenant: str | None, terms: Terms) -> None:
        """Take all these ids for a tenant, or raise `JobError` or `OverLimit`."""
        request = {name: value for name, value in asdict(terms).items() if value}
        request |= {"ids": job_ids, "tenant": tenant or "", "claim_seconds": CLAIM_SECONDS}
        match decoded(self._run("claim", for_lua(request))):
            case ["taken"]:
                raise taken_id()
            case ["revoked"]:
                raise JobError("revoked", "the tenant's jobs were revoked")
            case [limit, seconds]:
                raise OverLimit(limit, seconds)

    def mark_sent(self, job_id: str, tenant: str | None) -> None:
        self._run("sent", job_id, tenant or "", self._seconds)

    def mark_acked(self, job_ids: list[str]) -> None:
        self._run("acked", *job_ids)

    def free(self, job_id: str) -> None:
        self._run("free", self._seconds, job_id)

    def own(self, tenants: dict[str, str | None], is_sending: bool = False) -> bool:
        """Give each id its tenant, unless it has one. Return False if any is another tenant's."""
        pairs = (each for job_id, tenant in tenants.items() for each in (job_id, tenant or ""))
        return not self._run("own", self._seconds, int(is_sending), *pairs)

    def mark_lost(self, job_id: str) -> None:
        self._run("lost", job_id)

    def erase(self, job_ids: list[str]) -> list[Erased]:
        return [Erased(*each) for each in decoded(self._run("erase", self._seconds, *job_ids))]

    def has_follow_ups(self, job_id: str) -> bool:
        """Sending its ending to an app's own backend counts as one."""
        return bool(self._db.redis.hexists(self._db.key("job", job_id), "follows"))

    def ids_of(self, tenant: str, only_open: bool = False) -> set[str]:
        """A job that plain Celery has sent may not be listed until a worker has started it."""
        key = self._db.key("tenant", "open" if only_open else "jobs", digest(tenant.encode()))
        return {decoded(job_id) for job_id, _ in self._db.redis.zscan_iter(key, count=1000)}

    def has_jobs(self, tenant: str) -> bool:
        return bool(self._db.redis.exists(self._db.key("tenant", "jobs", digest(tenant.encode()))))

    def _run(self, name: str, *arguments: Any) -> Any:
        return self._scripts[name](self.script_keys, arguments)


def taken_id() -> JobError:
    message = "task_id: it is the id of another tenant's job, or of one whose tenant is not known"
    return JobError("invalid_job", message, "task_id")
