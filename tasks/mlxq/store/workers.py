"""The register of workers: which names are known, and what each live worker reports."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from mlxq.names import DOCUMENTS, for_documents, queue_of, queue_of_kind, queues_of
from mlxq.settings import RESULT_SECONDS
from mlxq.store.controls import Controls
from mlxq.store.database import Database, decoded, for_lua
from mlxq.tasks import LANGUAGE

LIVE_SECONDS = 10
"""A worker that has not reported for this long counts as gone."""
CLAIM_SECONDS = 2
RELAY_SECONDS = 365 * 24 * 3600


class Report(BaseModel):
    """What a worker says about itself every few seconds. Its counts begin when it starts."""

    hostname: str
    name: str
    state: str
    """The worker is `loading` its model, or `ready`.

    A model on demand may also be `unloading`, `unloaded` or `failed`.
    """
    on_demand: bool = False
    """Whether its model is loaded for a job that comes, if it is not loaded by then."""
    problem: str | None = None
    """Why its model cannot load."""
    loads: int = 0
    loading_seconds: float = 0
    controls: Controls = Controls()
    model: str = ""
    """The last part of the model's id or folder, and of the adapter's."""
    task: str = LANGUAGE
    """The kind of its model. It is empty until the model has loaded."""
    fingerprint: str | None = None
    """A digest of its weights and adapter, once they have loaded."""
    aliases: list[str] = []
    named_only: bool = False
    converts: bool = False
    """Whether it has the `documents` extra."""
    waits_for: dict[str, str] = {}
    """Each queue that it would read but that other weights hold, with a holder's hostname."""
    pid: int = 0
    booted_at: float = 0
    """When the machine started. It tells two machines that have one name apart."""
    wiring: dict[str, str] = {}
    statistics: dict[str, Any] = {}
    endings: dict[str, int] = {}
    latencies: dict[str, dict[str, float]] = {}
    """Each histogram gives the jobs at or below each bound in seconds, and then their `sum`."""
    time: float = 0
    """When the report was stored, by Redis's clock."""

    @property
    def names(self) -> list[str]:
        """Every name by which a job may ask for this worker."""
        return [self.name, *self.aliases]

    @property
    def queues(self) -> list[str]:
        of_kind = [queue_of_kind(self.task)] if self.task and not self.named_only else []
        queues = queues_of(self.names, not self.is_default) + of_kind
        queues += map(for_documents, map(queue_of, self.names)) if self.converts else ()
        held = (queue for queue in queues if queue.removesuffix(DOCUMENTS) not in self.waits_for)
        return list(filter(self.controls.allows, held))

    @property
    def takes_jobs(self) -> bool:
        """Whether a job that comes now will get an ending, with no wait for the worker's start."""
        return self.state == "ready" or self.on_demand

    @property
    def has_its_model(self) -> bool:
        return self.state in ("loading", "ready")

    @property
    def is_default(self) -> bool:
        """Whether it takes the jobs that name no model."""
        return not self.named_only and queue_of_kind(self.task) not in self.waits_for


def waiting_notice(worker: Report) -> str | None:
    """Return a sentence if other weights hold a worker's name, an alias or the default's place."""
    if holder := worker.waits_for.get(queue_of(worker.name)):
        return (
            f"{worker.hostname} takes no job, since the name {worker.name} belongs to the other "
            f"weights of {holder}. It takes over once their last worker has stopped. To run both, "
            "give it its own --name"
        )
    kinds = [f"the alias {name}" for name in worker.aliases if queue_of(name) in worker.waits_for]
    kinds += ["no model"] * (queue_of_kind(worker.task) in worker.waits_for)
    if not kinds:
        return None
    holders = ", ".join(sorted(set(worker.waits_for.values())))
    return (
        f"{worker.hostname} takes no job that names {' or '.join(kinds)}, since those go to the "
        f"other weights of {holders}. It takes over once their last worker has stopped"
    )


def default_names(reports: list[Report], kind: str = LANGUAGE) -> list[str]:
    """Return the names that may answer a caller who asks for no model."""
    reports = [report for report in reports if report.task in (kind, "")]
    shared = [report for report in reports if not report.named_only]
    holders = [report for report in shared if report.task and report.is_default]
    # One set of weights may have several names.
    chosen = sorted(holders or shared or reports, key=lambda report: report.name, reverse=True)
    return sorted({*{report.fingerprint or report.name: report.name for report in chosen}.values()})


class WorkerRegister:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._names, self._live = db.key("workers"), db.key("live")
        self._kinds = db.key("workers", "tasks")
        self._announce, self._report = db.script("announce"), db.script("report")
        self._hold = db.script("hold")
        self._claim_loading = db.script("claim_loading")

    def announce(self, name: str) -> None:
        """Record a name. It stays known long after its last worker, so a restart fails no job."""
        self._announce([self._names], [name, RESULT_SECONDS])

    def announce_kind(self, kind: str) -> None:
        """Record that a worker takes the jobs that name no model, and need this kind."""
        self._announce([self._kinds], [kind, RESULT_SECONDS])

    def announce_converter(self, name: str) -> None:
        """Record that a worker of this name has the `documents` extra."""
        self._announce([self._db.key("workers", "converters")], [name, RESULT_SECONDS])

    def has_converter(self, name: str) -> bool:
        return self._db.redis.zscore(self._db.key("workers", "converters"), name) is not None

    def announce_relay(self, queue: str) -> None:
        """Record the queue through which an app gets its copies of results."""
        self._announce([self._db.key("workers", "relays")], [queue, RELAY_SECONDS])

    def relay_queues(self) -> list[str]:
        return list(decoded(self._db.redis.zrange(self._db.key("workers", "relays"), 0, -1)))

    def hold(
        self,
        worker: Report,
        queues: list[str],
        exited: list[str],
        may_expire: bool,
        is_patient: bool,
    ) -> dict[str, str] | None:
        """Hold queues for a worker's weights, and return those that others hold. See hold.lua.

        A patient worker gets None if Redis has lost its holders.
        """
        request = {
            "hostname": worker.hostname,
            "fingerprint": worker.fingerprint,
            "is_patient": is_patient,
            "places": queues,
            "exited": dict.fromkeys(exited, True),
            "may_expire": may_expire,
            "seconds": LIVE_SECONDS,
            "kept_seconds": RESULT_SECONDS,
        }
        lacking = self._hold([self._db.key("holders")], [for_lua(request)])
        return None if lacking is None else dict(decoded(lacking))

    def claim_loading(self, name: str, hostname: str) -> bool:
        """Return False if another worker is about to load this model, and has not said so yet."""
        return bool(self._claim_loading([self._db.key("loading", name)], [hostname, CLAIM_SECONDS]))

    def has_served(self, kind: str) -> bool:
        return self._db.redis.zscore(self._kinds, kind) is not None

    def may_serve(self, kind: str) -> bool:
        """Return whether such a worker has been seen, or one that is still loading may be it."""
        return self.has_served(kind) or any(
            report.task in (kind, "") and not report.named_only for report in self.live()
        )

    def known_names(self) -> list[str]:
        return sorted(decoded(self._db.redis.zrange(self._names, 0, -1)))

    def claim(self, report: Report, has_exited: Callable[[Report], bool]) -> bool:
        """Store a worker's first report. Return False if another worker has its hostname."""
        holder = next((each for each in self.live() if each.hostname == report.hostname), None)
        return (holder is None or has_exited(holder)) and self.report(report, holder or report)

    def report(self, report: Report, only_over: Report | None = None) -> bool:
        stamped = report.model_copy(update={"time": self._db.now()}).model_dump_json()
        pid = [only_over.pid] if only_over else []
        return bool(self._report([self._live], [report.hostname, stamped, LIVE_SECONDS, *pid]))

    def leave(self, report: Report) -> None:
        """Remove a worker's report, unless the next worker has taken over its hostname."""
        self._report([self._live], [report.hostname, "", LIVE_SECONDS, report.pid])

    def live(self) -> list[Report]:
        stored, now = decoded(self._db.redis.hvals(self._live)), self._db.now()
        reports = sorted(map(Report.model_validate_json, stored), key=lambda each: each.hostname)
        return [report for report in reports if now - report.time <= LIVE_SECONDS]

    def live_names(self) -> list[str]:
        return sorted({name for report in self.live() for name in report.names})
