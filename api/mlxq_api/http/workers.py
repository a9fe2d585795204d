"""Finds out which models have a worker that can answer now."""

import asyncio
import time

from mlxq.job import wrong_kind
from mlxq.names import QUEUE, queue_of, worker_name
from mlxq.openai_format.errors import ApiError
from mlxq.store.adapters import Pushed
from mlxq.store.pauses import Pause, pause_over
from mlxq.store.retry import ignoring_outages
from mlxq.store.store import Store
from mlxq.store.workers import Report, default_names
from mlxq.tasks import LANGUAGE

FRESH_SECONDS = 0.5
PATIENCE_SECONDS = 20
"""A request that has been sent waits this long for a worker to come back."""


def ready_names(reports: list[Report]) -> list[str]:
    return sorted({name for report in reports if report.takes_jobs for name in report.names})


class LiveWorkers:
    def __init__(self, store: Store) -> None:
        self._store, self._register, self._adapters = store, store.workers, store.adapters
        self._reports: list[Report] = []
        self._pauses: dict[Pause, float] = {}
        self._read_at = self._pauses_read_at = -float("inf")

    async def live(self, at_most_seconds_old: float = 0) -> list[Report]:
        if time.monotonic() - self._read_at >= at_most_seconds_old:
            self._reports = await asyncio.to_thread(self._register.live)
            self._read_at = time.monotonic()
        return self._reports

    async def name_for(self, model: str | None, kind: str = LANGUAGE) -> str:
        """Return the workers' name for a name or a model's id. With one model, None also works."""
        wanted = [model, worker_name(model)] if model else []
        for age in (FRESH_SECONDS, 0):
            reports = await self.live(age)
            ready = ready_names(reports)
            if found := [name for name in wanted or default_names(reports, kind) if name in ready]:
                if not model and len(found) > 1:
                    message = f"model: choose among {', '.join(ready)}"
                    raise ApiError(400, "invalid_job", message, "model")
                return found[0]
        if any(set(r.names) & set(wanted) or not (model or r.takes_jobs) for r in reports):
            raise ApiError(503, "no_worker", "the worker is still loading its model")
        if ready and not model and not await asyncio.to_thread(self._register.has_served, kind):
            raise wrong_kind(kind, ready[0])
        if (
            ready
            and model
            and set(wanted).isdisjoint(await asyncio.to_thread(self._register.known_names))
        ):
            message = f"no worker runs the model {model!r:.200}; the models are {', '.join(ready)}"
            raise ApiError(404, "model_not_found", message, "model")
        raise ApiError(503, "no_worker", "no worker is running for this model; start `mlxq worker`")

    async def with_adapter(
        self, model: str | None, kind: str, tenant: str | None
    ) -> tuple[str, Pushed | None]:
        """Return the workers' name and, if `model` names an adapter and no worker, that adapter."""
        ready = ready_names(await self.live(FRESH_SECONDS))
        if model and kind == LANGUAGE and {model, worker_name(model)}.isdisjoint(ready):
            known = await asyncio.to_thread(self._register.known_names)
            if found := await asyncio.to_thread(self._adapters.as_a_model, model, tenant, known):
                return await self.name_for(found[1]), found[0]
        return await self.name_for(model, kind), None

    async def has_default(self, kind: str) -> bool:
        reports = await self.live(FRESH_SECONDS)
        return any(report.task == kind and not report.named_only for report in reports)

    async def require_open(self, name: str | None, tenant: str | None) -> None:
        """Raise if a job for this name, or for the default, would wait for an operator."""
        queue = queue_of(name) if name else QUEUE
        if pause := pause_over(
            await asyncio.to_thread(lambda: self._store.broker.pauses.read()), queue, tenant
        ):
            raise ApiError(
                503, "paused", f"{pause} is paused. /jobs and batches are accepted, and wait"
            )
        for age in (FRESH_SECONDS, 0):
            own = [
                r for r in await self.live(age) if (name in r.names if name else not r.named_only)
            ]
            if not own or any(report.controls.allows(queue) for report in own):
                return
        message = (
            f"the workers were told to stop reading {queue}; `mlxq resume {queue}` undoes that"
        )
        raise ApiError(503, "no_worker", message)

    async def watch(
        self, name: str | None, kind: str, tenant: str | None, job_ids: list[str]
    ) -> None:
        """Raise if the jobs are paused before they start, or have had no worker for a while."""

        def serves(report: Report) -> bool:
            if name:
                return name in report.names
            return report.task in (kind, "") and not report.named_only

        seen = time.monotonic()
        while time.monotonic() - seen < PATIENCE_SECONDS:
            await asyncio.sleep(1)
            with ignoring_outages():
                if any(map(serves, await self.live(FRESH_SECONDS))):
                    seen = time.monotonic()
                if await self._is_closed(name, tenant):
                    statuses = await asyncio.to_thread(self._store.states.read, job_ids)
                    if any(status.state == "PENDING" for status in statuses):
                        await self.require_open(name, tenant)
        raise ApiError(503, "no_worker", "the worker or Redis went away before the job had ended")

    async def _is_closed(self, name: str | None, tenant: str | None) -> bool:
        """Many requests wait at once, so they share one reading of the pauses."""
        if time.monotonic() - self._pauses_read_at >= FRESH_SECONDS:
            self._pauses_read_at = time.monotonic()
            self._pauses = await asyncio.to_thread(lambda: self._store.broker.pauses.read())
        queue = queue_of(name) if name else QUEUE
        is_cancelled = not all(report.controls.allows(queue) for report in self._reports)
        return is_cancelled or pause_over(self._pauses, queue, tenant) is not None
