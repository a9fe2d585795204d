"""The routes behind Flower's buttons. Each does what it reports, or refuses with the reason."""

from typing import Any, cast, get_args

from celery import states
from flower.api import BaseApiHandler, control, tasks
from tornado.web import authenticated

from mlxq.names import is_ours, valid_name
from mlxq.store.operating.listing import JobList
from mlxq.store.operating.pausing import Pausing
from mlxq.store.operating.retries import Retries
from mlxq.store.overview import read_overview
from mlxq.store.pauses import Kind
from mlxq.store.store import Store
from mlxq_api.flower.handler import OurHandler, refusal


class _Control(OurHandler, BaseApiHandler):  # type: ignore[misc]
    REFUSED = 409

    def prepare(self) -> None:
        options = self.application.options
        if not (options.basic_auth or options.auth or self.unauthenticated_api):
            advice = "start it with FLOWER_BASIC_AUTH=USER:PASSWORD"
            raise refusal(401, f"Flower's buttons work only if it has a login: {advice}")
        if options.read_only:
            raise refusal(403, "Read only mode is enabled")

    def write_error(self, status_code: int, **details: Any) -> None:
        """A browser sends its login to a new path only once it is asked for it."""
        if status_code == 401 and self.application.options.basic_auth:
            self.set_header("WWW-Authenticate", 'Basic realm="flower"')
        super().write_error(status_code, **details)

    def error_reason(self, workername: str, response: Any) -> str:
        replies = (each[workername] for each in response or () if workername in each)
        return next((str(each.get("error")) for each in replies), "the worker does not answer")


class PauseOrResume(_Control):
    @authenticated
    async def post(self, action: str) -> None:
        kind, name, pausing = (
            self.text("kind"),
            self.text("name"),
            await self.call(Pausing, self.store),
        )
        if kind not in get_args(Kind) or not valid_name(name):
            raise refusal(400, "give a name, and a kind: queue, tenant or run")
        pause = await self.call(pausing.named, cast(Kind, kind), name)
        self.write({"message": await self.call(getattr(pausing, action), pause)})


class CancelRun(_Control):
    @authenticated
    async def post(self, run_id: str) -> None:
        self.write({"message": await self.call(lambda: Pausing(self.store).cancel(run_id))})


class RetryJob(_Control):
    @authenticated
    async def post(self, job_id: str) -> None:
        new = await self.call(Retries(self.store).retry, job_id)
        message = (
            f"{'It is queued again' if new.is_new else 'It has been retried before'} as {new.id}."
        )
        message += " It runs without its chain or its chord." * new.lacks_follow_ups
        self.write({"message": message, "task-id": new.id})


class Revoke(_Control):
    """Celery only broadcasts a revoke, so a worker that is down would run the job again."""

    @authenticated
    async def post(self, task_id: str) -> None:
        how = {
            "terminate": self.get_argument("terminate", default=False, type=bool),
            "signal": self.get_argument("signal", default="SIGTERM", type=str),
        }
        await self._refuse_if_ended(task_id)
        await self.call(self.store.states.revoke, [task_id])
        await self._refuse_if_ended(task_id)  # It may have ended just before its revoke.
        await self.call(lambda: self.store.broker.wake([task_id]))
        await self.call(lambda: self.store.control.revoke(task_id, **how))
        self.write({"message": f"Revoked '{task_id}'"})

    async def _refuse_if_ended(self, task_id: str) -> None:
        job = await self.call(lambda: JobList(self.store).find_ended(task_id))
        (state,) = await self.call(self.store.states.read_states, [task_id])
        ending = (
            job.state
            if job
            else {states.SUCCESS: "succeeded", states.FAILURE: "failed"}.get(state.name)
        )
        if ending in ("succeeded", "failed"):
            raise refusal(409, f"Nothing was stopped, since '{task_id}' has {ending} already")


class Abort(_Control, tasks.TaskAbort):  # type: ignore[misc]
    """Flower's own writes ABORTED over a job's state, and the job goes on."""

    @authenticated
    async def post(self, task_id: str) -> None:
        if await self.call(lambda: JobList(self.store).find(task_id)):
            raise refusal(409, "An mlxq job cannot be aborted. Revoke it")
        await super().post(task_id)


class ShutDown(_Control, control.WorkerShutDown):  # type: ignore[misc]
    @authenticated
    async def post(self, workername: str) -> None:
        if not await self.call(lambda: self.store.control.ping([workername], timeout=2)):
            raise refusal(409, f"Nothing was shut down, since '{workername}' does not answer")
        await super().post(workername)


class AddConsumer(_Control, control.WorkerQueueAddConsumer):  # type: ignore[misc]
    @authenticated
    async def post(self, workername: str) -> None:
        if is_ours(queue := self.text("queue").strip()) and not workername.startswith("mlxq-"):
            raise refusal(
                409, f"'{workername}' is no mlxq worker, and would fail each job on {queue}"
            )
        await super().post(workername)


class _Queues:
    """Stands in for Flower's broker, which sees neither parked jobs nor a queue with no worker."""

    def __init__(self, handler: OurHandler) -> None:
        self._handler = handler

    async def queues(self, names: list[str]) -> list[dict[str, Any]]:
        return await self._handler.call(_lengths, self._handler.store, names)


class QueueLengths(OurHandler, tasks.GetQueueLengths):  # type: ignore[misc]
    def get_broker(self) -> _Queues:
        return _Queues(self)


def _lengths(store: Store, names: list[str]) -> list[dict[str, Any]]:
    ours = {queue.name: queue for queue in read_overview(store, scans_for_queues=False).queues}
    return [
        {"name": name, "messages": jobs, "messages_ready": jobs, "consumers": None}
        | ({"consumers": ours[name].workers, "paused": ours[name].paused} if name in ours else {})
        for name, jobs in store.broker.depths(sorted({*names, *ours})).items()
    ]


def _with_reasons(stock: type) -> type:
    return type(stock.__name__, (_Control, stock), {})


ROUTES = [
    (r"/api/(pause|resume)", PauseOrResume),
    (r"/api/run/cancel/(.+)", CancelRun),
    (r"/api/task/retry/(.+)", RetryJob),
    (r"/api/task/revoke/(.+)", Revoke),
    (r"/api/task/abort/(.+)", Abort),
    (r"/api/queues/length", QueueLengths),
    (r"/api/worker/shutdown/(.+)", ShutDown),
    (r"/api/worker/queue/add-consumer/(.+)", AddConsumer),
    (r"/api/worker/queue/cancel-consumer/(.+)", _with_reasons(control.WorkerQueueCancelConsumer)),
    (r"/api/worker/pool/restart/(.+)", _with_reasons(control.WorkerPoolRestart)),
    (r"/api/worker/pool/grow/(.+)", _with_reasons(control.WorkerPoolGrow)),
    (r"/api/worker/pool/shrink/(.+)", _with_reasons(control.WorkerPoolShrink)),
    (r"/api/worker/pool/autoscale/(.+)", _with_reasons(control.WorkerPoolAutoscale)),
    (r"/api/task/timeout/(.+)", _with_reasons(control.TaskTimout)),
    (r"/api/task/rate-limit/(.+)", _with_reasons(control.TaskRateLimit)),
]
