"""Runs a command's jobs on the workers, and waits for a Redis or a worker that is away."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from celery import states

from mlxq.adapters import fingerprint_with, read_adapter
from mlxq.errors import GaveUp, JobError, SetupError
from mlxq.job import AnyJob, Job
from mlxq.names import RUN_HEADER, queue_of, queue_of_kind, worker_name
from mlxq.progress import RunProgress
from mlxq.result import Result
from mlxq.settings import Settings
from mlxq.store.adapters import Pushed
from mlxq.store.connection import celery_app, check_connection
from mlxq.store.operating.reporting import Reporter
from mlxq.store.operating.runs import RunReport, Runs
from mlxq.store.pauses import Pause, pause_over
from mlxq.store.records import OverLimit, Terms
from mlxq.store.retry import REDIS_ERRORS, retry_on_outage
from mlxq.store.store import Store
from mlxq.store.workers import default_names
from mlxq.tasks import LANGUAGE
from mlxq_bulk.runner import Model

log = logging.getLogger("mlxq.bulk")

POLL_SECONDS = 0.02
LIMIT_SECONDS = 0.1
CHECK_SECONDS = 2


class QueueRunner:
    """Sends every job to workers of one name, or to those of the default model."""

    def __init__(
        self,
        settings: Settings,
        name: str | None,
        priority: int = 0,
        is_stopped: Callable[[], bool] = lambda: False,
        kind: str = LANGUAGE,
        terms: Terms = Terms(brief=True),  # noqa: B008 (it is frozen)
        follows_default: bool = False,
        adapter: str | None = None,
        tenant: str | None = None,
        bound_adapter: str | None = None,
        is_batch: bool = False,
        asked: str | None = None,
    ) -> None:
        """Once `is_stopped` is true, no job is sent, and those that have not ended are revoked.

        Without a `name`, the jobs go to the workers that are named `asked`, if there are any.
        With `follows_default`, each job goes to whichever model is the default by then.
        `adapter` is the name or the folder of a pushed one, which `tenant` must be allowed to use.
        `bound_adapter` is a digest that each job gets unchecked, so that the worker judges it.
        A batch stops by `is_stopped` when it is cancelled, and any other run by `GaveUp`.
        """
        self._tenant, self._is_batch = tenant, is_batch
        self._reporter: Reporter | None = None
        self._pause: Pause | None = None
        self._terms, self._follows_default = terms, follows_default
        self._is_stopped, self._kind = is_stopped, kind
        self._revoked: set[str] = set()
        app = celery_app(settings)
        check_connection(app)
        self._store = Store(app)
        self._in_flight: dict[str, AnyJob] = {}
        self._unsent: dict[str, Callable[[], object]] = {}
        self._missed: set[str] = set()
        self._priority = priority
        self._is_asked = bool(asked and not name)
        if asked and not name:
            known = retry_on_outage(self._store.workers.known_names)
            name = next((each for each in (asked, worker_name(asked)) if each in known), None)
        self._name, self._is_named = name or "", bool(name)
        self._has_worker = True
        self._checked_at = 0.0
        self._adapter = self._pushed(adapter, tenant) if adapter else None
        self._digest = self._adapter.digest if self._adapter else bound_adapter

    def identify(self, earlier_name: str | None) -> Model:
        live = retry_on_outage(self._store.workers.live_names)
        if self._is_asked and earlier_name and self._is_named:
            self._name = earlier_name  # A run goes on with the model that it began with.
        trained_on = self._adapter and self._adapter.description.model
        if not self._name and trained_on in live:
            self._name, self._is_named = str(trained_on), True
        elif not self._name:
            keeps_name = earlier_name and (earlier_name in live or not live)
            self._name = str(earlier_name) if keeps_name else self._only_name()
        else:
            known = retry_on_outage(self._store.workers.known_names)
            # A model's id names its workers too.
            self._name = self._name if self._name in known else worker_name(self._name)
            if known and self._name not in known:
                names = ", ".join(known)
                raise SetupError(f"no worker is named {self._name!r}; the names are {names}")
        reports = retry_on_outage(self._store.workers.live)
        known = list({r.fingerprint for r in reports if self._queue in r.queues and r.fingerprint})
        fingerprint = known[0] if len(known) == 1 else None
        if not self._adapter:
            return Model(self._name, fingerprint=fingerprint)
        digest = self._adapter.digest  # It tells two adapters apart while no worker is up.
        return Model(self._name, digest, fingerprint and fingerprint_with(fingerprint, digest))

    def start(self) -> None:
        self._check_workers()

    def report_of(self, progress: RunProgress) -> RunReport:
        return RunReport(
            id=progress.id,
            name=progress.name,
            kind="batch" if self._is_batch else "run",
            queue=self._queue,
            tenant=self._tenant,
            rows=progress.rows,
        )

    @contextlib.contextmanager
    def showing(self, progress: RunProgress) -> Iterator[Reporter]:
        self._reporter = Reporter(Runs(self._store), progress, self.report_of(progress))
        try:
            with self._reporter.running():
                yield self._reporter
        finally:
            self._reporter = None

    def submit(self, job_id: str, job: AnyJob) -> Callable[[], Result]:
        try:
            job.require_sendable()
        except JobError as error:
            refusal = Result.refusal(job_id, self._name, error)
            return lambda: refusal
        model = None if self._follows_default else self._name
        own = {"on_error": "return", "model": model}
        own |= {"adapter": self._digest} if self._digest and isinstance(job, Job) else {}
        self._in_flight[job_id] = job.model_copy(update=own)
        revoked = Result(id=job_id, model=self._name, finish_reason="revoked")

        def poll() -> Result | None:
            """Send the job if Redis does not know its id: it was never sent, or has been lost."""
            (status,) = self._store.states.read([job_id])
            self._notice_a_cancel(status.state == states.REVOKED)
            if not status.result and self._is_stopped():
                if not status.is_known:
                    return revoked
                self._store.revoke(self._in_flight.keys() - self._revoked)
                self._revoked = set(self._in_flight)
            elif not (status.is_known or status.result):
                try:
                    self._send(job_id)
                except JobError as error:
                    is_revoked = error.code == "revoked"
                    return revoked if is_revoked else Result.refusal(job_id, self._name, error)
            return status.result

        def wait() -> Result:
            while True:
                with contextlib.suppress(OverLimit):  # A lost job waits for its turn too.
                    self._send_unsent()
                    if result := retry_on_outage(poll):
                        return result
                    if time.monotonic() - self._checked_at > CHECK_SECONDS:
                        self._check_workers()
                        retry_on_outage(self._send_lost_jobs)
                time.sleep(LIMIT_SECONDS if self._unsent else POLL_SECONDS)

        self._unsent[job_id] = poll
        if len(self._unsent) == 1:
            self._send_unsent()
        return wait

    def _notice_a_cancel(self, is_revoked: bool) -> None:
        """A cancel revokes the jobs before the next report hears of it. They are no failures."""
        if reporter := self._reporter:
            if is_revoked and not reporter.progress.is_cancelled:
                reporter.report()
            if reporter.progress.is_cancelled and not self._is_batch:
                raise GaveUp(
                    "the run was cancelled. The same command goes on from here, and `mlxq export` "
                    "writes the answers so far"
                )

    def _send_unsent(self) -> None:
        """Send jobs in order until a limit is met. The others' results are collected meanwhile."""
        with contextlib.suppress(OverLimit):
            for job_id in list(self._unsent):
                retry_on_outage(self._unsent[job_id])
                del self._unsent[job_id]

    def is_done(self, job_id: str) -> bool:
        """To find out would take as long as the wait does."""
        return False

    def release(self, job_id: str) -> None:
        retry_on_outage(lambda: self._store.forget(job_id))
        self._in_flight.pop(job_id, None)
        self._unsent.pop(job_id, None)

    def revoke(self, job_ids: list[str]) -> None:
        with contextlib.suppress(*REDIS_ERRORS):
            self._store.revoke(job_ids)

    def close(self) -> None:
        self._store.broker.close()
        self._store.app.close()

    def _pushed(self, given: str, tenant: str | None) -> Pushed:
        """All of a run's jobs have one version of it, whatever is pushed meanwhile."""
        is_folder = (folder := Path(given).expanduser()).is_dir()
        named = read_adapter(folder).digest if is_folder else given
        try:
            return retry_on_outage(lambda: self._store.adapters.find(named, tenant))
        except JobError as error:
            advice = (
                f"the workers do not have the adapter in {given}; run `mlxq push {given}` first"
            )
            is_unpushed = is_folder and error.code == "invalid_job"
            raise SetupError(advice if is_unpushed else f"--{error.message}") from None

    def _send(self, job_id: str) -> None:
        priority = 0 if (job := self._in_flight[job_id]).check else self._priority
        headers = {RUN_HEADER: self._reporter.progress.id} if self._reporter else {}
        options = {"priority": priority, "headers": headers}
        self._store.send(job_id, job, False, self._queue, self._terms, None, **options)

    @property
    def _queue(self) -> str:
        return queue_of_kind(self._kind) if self._follows_default else queue_of(self._name)

    def _send_lost_jobs(self) -> None:
        """Resend each job that is twice found neither queued nor started, as after a purge.

        If one was only slow to start, its second message finds its ending and runs nothing.
        """
        missed, queue = set(), self._queue
        if not self._store.broker.depths([queue])[queue]:
            statuses = zip(
                self._in_flight, self._store.states.read(list(self._in_flight)), strict=True
            )
            missed = {job_id for job_id, status in statuses if status.state == states.PENDING}
        for job_id in self._in_flight:
            if job_id in missed and job_id in self._missed:
                with contextlib.suppress(JobError):
                    self._send(job_id)
        self._missed = missed - self._missed

    def _only_name(self) -> str:
        def names() -> list[str]:
            reports = retry_on_outage(self._store.workers.live)
            found = default_names(reports, self._kind)
            # Until a starting worker has read its models, any of them may be the default.
            return [] if found[1:] and not all(each.task for each in reports) else found

        if not (live := names()):
            who = "worker" if self._kind == LANGUAGE else "worker with an embedding model"
            log.warning("No %s is listening. Waiting for one: start it with `mlxq worker`.", who)
        while not live:
            time.sleep(0.2)
            live = names()
        if len(live) > 1:
            raise SetupError(
                f"the workers run several models ({', '.join(live)}): choose with --model"
            )
        return live[0]

    def _check_workers(self) -> None:
        self._checked_at, had_worker = time.monotonic(), self._has_worker
        live = retry_on_outage(self._store.workers.live)
        default = [r.name for r in live if r.task == self._kind and r.is_default]
        self._has_worker = any(self._queue in report.queues for report in live)
        self._has_worker |= self._follows_default and bool(default)
        is_known = any(self._name in report.names for report in live)
        if default and not (is_known or self._has_worker or self._is_named):
            raise GaveUp(
                f"the workers now run {default[0]} in place of {self._name}. Start a worker of "
                "that name, or run the same command again for the new model"
            )
        if had_worker and not self._has_worker:
            advice = " To have another model answer, name it with --model." * self._is_asked
            message = "No worker named %s is listening. Its jobs wait in the queue.%s"
            log.warning(message, self._name, advice)
        elif self._has_worker and not had_worker:
            log.warning("A worker named %s is listening now.", self._name)
        self._check_pauses()

    def _check_pauses(self) -> None:
        pauses, run = retry_on_outage(self._store.broker.pauses.read), self._reporter
        before, self._pause = (
            self._pause,
            pause_over(pauses, self._queue, self._tenant, run.progress.id if run else None),
        )
        if self._pause and self._pause != before:
            log.warning(
                "The %s %s is paused. Its jobs wait for `%s`.", *self._pause, self._pause.undoing
            )
        elif before and not self._pause:
            log.warning("The %s %s is resumed.", *before)
        if run and self._pause:
            run.restart_rate()
