"""mlxq's pages in Flower: runs, jobs, usage and queues, and the present of a worker or a job."""

import datetime
import time
from collections import Counter, defaultdict
from typing import Any

from flower.utils.template import humanize
from flower.views.tasks import TaskView
from flower.views.workers import WorkerView
from rich.filesize import decimal
from tornado.web import authenticated

from mlxq.names import HIDDEN, HIDDEN_ARGUMENTS, is_ours
from mlxq.store.operating.listing import STATES, Choice, JobList, ListedJob
from mlxq.store.operating.runs import Runs
from mlxq.store.overview import QueueState, notices_of, read_overview
from mlxq.store.pauses import Pause
from mlxq.store.retry import ignoring_outages
from mlxq.store.task_events import ending_event
from mlxq.store.tenants.usage import DaysUsage, read_usage
from mlxq.tasks import TASKS
from mlxq_api.flower.handler import OurHandler, refusal

MOST_JOBS = 200
USAGE_DAYS = 30
_COUNTS = [name for name, field in DaysUsage.model_fields.items() if field.annotation is int]
_CELERYS_STATES = {
    "running": "STARTED",
    "succeeded": "SUCCESS",
    "failed": "FAILURE",
    "revoked": "REVOKED",
}


class RunsPage(OurHandler):
    @authenticated
    async def get(self) -> None:
        self.render("runs.html", runs=await self.call(Runs(self.store).latest))


class RunPage(OurHandler):
    @authenticated
    async def get(self, run_id: str) -> None:
        self.render("run.html", run=await self.call(Runs(self.store).find, run_id))


class JobsPage(OurHandler):
    """It lists what Redis holds, and so also the jobs of which Flower has heard no event."""

    @authenticated
    async def get(self) -> None:
        asked = {name: self.text(name).strip() for name in ("state", "id", "tenant", "run", "code")}
        jobs = await self.call(self._find, asked)
        self.render(
            "jobs.html",
            jobs=jobs[:MOST_JOBS],
            has_more=bool(jobs[MOST_JOBS:]),
            asked=asked,
            states=STATES,
        )

    def _find(self, asked: dict[str, str]) -> list[ListedJob]:
        listing = JobList(self.store)
        if asked["id"]:
            return list(filter(None, [listing.find(asked["id"])]))
        states = [state for state in STATES if asked["state"] in (state, "any")]
        states = states or (["failed"] if asked["code"] else list(STATES[:4]))
        run = asked["run"] and Runs(self.store).find(asked["run"]).id
        return listing.latest(
            Choice(frozenset(states), asked["tenant"], run, asked["code"]), MOST_JOBS + 1
        )


class UsagePage(OurHandler):
    @authenticated
    async def get(self) -> None:
        until = self._day("until", datetime.datetime.now(datetime.UTC).date())
        since = self._day(
            "since", until - datetime.timedelta(min(USAGE_DAYS, until.toordinal()) - 1)
        )
        tenant = self.text("tenant") or None
        days = await self.call(read_usage, self.store.results, tenant, since, until)
        pauses = await self.call(lambda: self.store.broker.pauses.read())
        paused = {pause.name for pause in pauses if pause.kind == "tenant"}
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        totals |= {name: Counter() for name in paused if tenant in (None, name)}
        for day in days:
            totals[day.tenant or ""].update({name: vars(day)[name] for name in _COUNTS})
        period = {"since": since, "until": until, "tenant": tenant}
        self.render(
            "usage.html",
            totals=sorted(totals.items()),
            days=days[::-1] if tenant else [],
            paused=paused,
            **period,
        )

    def _day(self, name: str, default: datetime.date) -> datetime.date:
        try:
            return datetime.date.fromisoformat(given) if (given := self.text(name)) else default
        except ValueError:
            raise refusal(400, f"{name} must be a day such as {default}") from None


class BrokerPage(OurHandler):
    """Flower's own sees neither a parked job, nor a queue with no worker, nor a pause."""

    @authenticated
    async def get(self) -> None:
        overview = await self.call(read_overview, self.store, False)
        ours = {queue.name for queue in overview.queues}
        readers = Counter(
            queue["name"]
            for name, worker in self.application.workers.items()
            for queue in worker.get("active_queues", ())
            if getattr(self.application.events.state.workers.get(name), "alive", False)
        )
        names = [
            name for name in self.get_active_queue_names() if not is_ours(name) and name not in ours
        ]
        depths = await self.call(lambda: self.store.broker.depths(names))
        others = [
            QueueState(name=name, jobs=jobs, workers=readers[name]) for name, jobs in depths.items()
        ]
        self.render(
            "broker.html", broker_url=self.application.broker_uri, overview=overview, others=others
        )


class WorkerPage(OurHandler, WorkerView):  # type: ignore[misc]
    """Flower's own shows what it found at the visit before."""

    @authenticated
    async def get(self, name: str) -> None:
        began, notices = time.time(), list[str]()
        await self.application.update_workers(workername=name)
        report, pauses = None, dict[Pause, float]()
        with ignoring_outages():
            report = next(
                (r for r in await self.call(self.store.workers.live) if r.hostname == name), None
            )
            pauses = await self.call(lambda: self.store.broker.pauses.read())
        known = self.application.workers.get(name) or {}
        if known.get("timestamp", 0) < began:
            silence = f"{name} does not answer"
            if report and report.on_demand:
                silence = f"The model of {name} is {report.state}, and is loaded when its jobs come"
            if "stats" not in known:
                raise refusal(404, f"{silence}.")
            known["active"] = []
            notices.append(f"{silence}. This page shows it as it last was")
        queues = [queue["name"] for queue in known.get("active_queues", ())]
        notices += [f"The queue {q} is paused" for q in queues if Pause("queue", q) in pauses]
        notices += notices_of(report) if report else ()
        limit = self.get_argument("limit", self.list_limit, type=int)
        shown: dict[str, Any] = {
            key: each[:limit] if isinstance(each, list) else each for key, each in known.items()
        }
        batch = []
        if name.startswith("mlxq-"):  # Flower would respell a model's name, and count single bytes.
            stats = shown.get("stats", {})
            pool, shown["stats"] = stats.get("pool", {}), stats | {"pool": {}}
            batch = [_statistic(*each) for each in pool.items() if each[0] != "implementation"]
        self.render("worker.html", worker=shown | {"name": name}, notices=notices, batch=batch)


def _statistic(name: str, value: object) -> tuple[str, str]:
    """Return the label and the text for one of a worker's statistics."""
    label = humanize(name.removesuffix("_bytes")).replace("mlx", "MLX").replace("Mlx", "MLX")
    if not isinstance(value, int | float) or name == "pid":
        return label, str(value)
    if name.endswith(("_bytes", "cache_limit", "prefix_limit")):
        return label + " memory" * name.endswith("_bytes"), decimal(int(value))
    return label, f"{value:.0%}" if name == "cache_hit_rate" else f"{value:,}"


class JobPage(OurHandler, TaskView):  # type: ignore[misc]
    """Flower's own knows only the tasks of which it has heard an event."""

    @authenticated
    async def get(self, task_id: str) -> None:
        task = self.application.events.state.tasks.get(task_id)
        job = None
        if task is None or task.name in TASKS or not task.name:
            is_waiting = task is None or task.state in ("PENDING", "RECEIVED", "RETRY")
            find = JobList.find if is_waiting else JobList.find_ended
            job = await self.call(lambda: find(JobList(self.store), task_id))
        if task is None:
            task = await self._from_redis(task_id, job)
        self.render("task.html", task=self.format_task(task), job=job)

    async def _from_redis(self, task_id: str, job: ListedJob | None) -> Any:
        if job is None:
            raise refusal(
                404,
                f"No job with the id {task_id} is queued or on record, and Flower has heard of no "
                "such task. It was never sent, was erased, or has expired.",
            )
        task = self.application.events.state.Task(task_id)
        task.name, task.state = job.task, _CELERYS_STATES.get(job.state, "PENDING")
        task.args, task.kwargs, task.result = HIDDEN_ARGUMENTS, HIDDEN, job.code
        (state,) = await self.call(self.store.states.read_states, [task_id])
        if state.delivery and task.ready:
            event = ending_event(state)
            task.result, task.exception = event.get("result"), event.get("exception")
        return task
