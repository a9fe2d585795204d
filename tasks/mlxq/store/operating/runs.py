"""The register of runs and batches: what each one's command reports, and cancelling it."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from mlxq.errors import SetupError
from mlxq.progress import Failures, id_of_run
from mlxq.store.database import decoded
from mlxq.store.operating.listing import Choice, JobList
from mlxq.store.pauses import Pause, pause_over
from mlxq.store.store import Store
from mlxq.store.workers import LIVE_SECONDS

MOST_SHOWN = 200

Ending = Literal["finished", "cancelled", "interrupted", "gave up", "expired"]
State = Literal["waiting", "running", "paused", "cancelling", "died"] | Ending


class RunReport(BaseModel):
    """An entry of `runs` in `mlxq status --json`."""

    version: int = 1
    id: str
    name: str
    kind: Literal["run", "batch"] = "run"
    state: State = "running"
    """A command stores `running` or an ending. A batch is `waiting` until an API begins it."""
    host: str = ""
    queue: str = ""
    tenant: str | None = None
    rows: int = 0
    done: int = 0
    failed: int = 0
    rows_per_second: float | None = None
    seconds_left: float | None = None
    failures: dict[str, Failures] = {}
    paused_by: str | None = None
    silent_seconds: float = 0
    """How long ago its command last reported."""

    @property
    def has_ended(self) -> bool:
        return self.state not in ("waiting", "running", "paused", "cancelling", "died")

    @property
    def notice(self) -> str | None:
        """What the operator has to do before it goes on."""
        if self.state == "died" and self.kind == "batch":
            return f"No API runs the batch {self.name}. It goes on once `mlxq api` is up"
        if self.state == "died":
            return (
                f"The command of the run {self.name} on {self.host} has died, or its machine is "
                "asleep. The same command goes on from where it stopped"
            )
        return None


class Runs:
    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store.results
        self._ids, self._cancelled = self._db.key("runs"), self._db.key("runs", "cancelled")
        self._script = self._db.script("run")

    def begin(self, report: RunReport) -> None:
        """Store a command's first report, and drop any earlier order to cancel the run."""
        self._run("begin", report.id, json.dumps(report.model_dump()))

    def report(self, report: RunReport) -> bool:
        """Return whether the run has been cancelled. No pause outlasts its ending."""
        if report.has_ended:
            self._store.broker.pauses.remove(Pause("run", report.id))
        return self._run("report", report.id, json.dumps(report.model_dump()))

    def cancelled(self) -> set[str]:
        return set(decoded(list(self._db.redis.smembers(self._cancelled))))

    def cancel(self, run: RunReport) -> None:
        """Revoke a run's jobs, and have its command stop. The rows that are done are kept."""
        self._run("cancel", run.id, "")
        self._store.revoke(job.id for job in JobList(self._store).open(Choice(run=run.id)))
        self._store.broker.pauses.remove(Pause("run", run.id))

    def latest(self, most: int | None = MOST_SHOWN) -> list[RunReport]:
        """Return those that have not ended and then the others, with the latest news first."""
        run_ids = decoded(self._db.redis.zrevrange(self._ids, 0, (most or 0) - 1))
        with self._db.redis.pipeline(transaction=False) as pipeline:
            for run_id in run_ids:
                pipeline.hmget(self._db.key("run", run_id), ["report", "time"])
            stored = [each for each in pipeline.execute() if each[0]]
        now, cancelled, pauses = self._db.now(), self.cancelled(), self._store.broker.pauses.read()
        runs = [RunReport.model_validate(json.loads(report)) for report, _ in stored]
        for run, (_, time) in zip(runs, stored, strict=True):
            run.silent_seconds = round(max(0, now - float(time)), 1)
            _judge(run, run.id in cancelled, pause_over(pauses, run.queue, run.tenant, run.id))
        return sorted(
            runs, key=lambda r: (r.has_ended, r.has_ended and r.silent_seconds, r.name, r.id)
        )

    def find(self, named: str) -> RunReport:
        """`named` is an id, a path on this machine, or a name. An unended run goes first."""
        runs, run_id = (
            self.latest(None),
            id_of_run(Path(named)) if "/" in named and "\0" not in named else named,
        )
        found = [run for run in runs if run.id == run_id]
        found = found or [run for run in runs if run.name == named]
        found = [run for run in found if not run.has_ended] or found[:1]
        if not found:
            raise SetupError(
                f"no run has the name, the path or the id {named}; `mlxq status` lists them"
            )
        if found[1:]:
            ids = ", ".join(f"{run.id} on {run.host}" for run in found)
            raise SetupError(f"several runs are named {named}, so give its path or an id: {ids}")
        return found[0]

    def erase(self, tenant: str) -> None:
        for run in self.latest(None):
            if run.tenant == tenant:
                self._db.redis.delete(self._db.key("run", run.id))

    def _run(self, action: str, run_id: str, report: str) -> bool:
        keys: list[Any] = [self._db.key("run", run_id), self._ids, self._cancelled]
        return bool(self._script(keys, [action, run_id, report, self._store.states.revoke_seconds]))


def _judge(run: RunReport, is_cancelled: bool, pause: Pause | None) -> None:
    """Give a run the state that its command cannot report itself."""
    if not run.has_ended:
        is_dead = run.state == "running" and run.silent_seconds > LIVE_SECONDS
        run.paused_by = str(pause) if pause else None
        if is_cancelled:
            run.state = "cancelled" if is_dead and run.kind == "run" else "cancelling"
        elif is_dead or pause:
            run.state = "died" if is_dead else "paused"
    if run.state != "running":
        run.rows_per_second = run.seconds_left = None
