"""Jobs by id, for callers that have no Celery."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request
from pydantic import Field
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from mlxq.client.asynchronous import AsyncClient
from mlxq.client.submission import submission_of
from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.openai_format.errors import ApiError
from mlxq.result import Result
from mlxq.store.operating.erasure import Eraser
from mlxq.store.states import JobStatus
from mlxq.store.store import Store
from mlxq_api.http.callers import caller_of
from mlxq_api.http.description import takes
from mlxq_api.http.errors import PlainJson
from mlxq_api.http.guard import json_body
from mlxq_api.http.sending import admit, trace_headers


class Submission(Job):
    """This only describes the body for `/docs`."""

    priority: Annotated[int, Field(ge=0, le=9)] = 0
    countdown: float | None = None
    expires: float | None = None
    time_limit: float | None = None


def routes(client: AsyncClient, store: Store) -> APIRouter:
    router, eraser = APIRouter(prefix="/jobs", tags=["Jobs"]), Eraser(store)
    unknown = "job_not_found", "there is no job with this id, or it has expired"

    async def status_of(http: Request, job_id: str) -> JobStatus:
        """Another tenant's job, or a task of the app's own, looks like an unknown id."""
        (status,) = await asyncio.to_thread(store.states.read, [job_id])
        if not (status.is_known and status.is_ours and caller_of(http).sees(status.tenant)):
            raise ApiError(404, *unknown)
        return status

    described = takes(Submission, prompt="Say hello.", max_tokens=20)

    @router.post("", status_code=202, openapi_extra=described)
    async def submit(http: Request) -> Response:
        """Queue a job."""
        if not isinstance(fields := caller_of(http).own(await json_body(http)), dict):
            raise ApiError(400, "invalid_job", "the body must be a JSON object of a job's fields")
        submission_of(fields, None, {}, {})
        claim, unsent = await admit(http, store, fields, 1)
        (job_id,) = claim.job_ids(1)
        if unsent:
            await client.submit(fields, task_id=job_id, headers=trace_headers(http))
        state = "PENDING" if claim.is_first else await client.job(job_id).state()
        body = {"id": job_id, "state": state, "result": None}
        return PlainJson(body, 202, {"Location": f"/jobs/{job_id}"})

    @router.get("/{job_id}")
    async def read(
        http: Request, job_id: str, wait: Annotated[float, Query(ge=0, le=300)] = 0
    ) -> Response:
        """Give a job's state, and the result of any ending. `wait` is in seconds."""
        status = await status_of(http, job_id)
        if wait and not status.result:
            with contextlib.suppress(TimeoutError):
                await client.job(job_id).result(wait)
            status = await status_of(http, job_id)
        result = status.result and status.result.model_dump()
        return PlainJson({"id": job_id, "state": status.state, "result": result})

    @router.get("/{job_id}/stream")
    async def stream(
        http: Request,
        job_id: str,
        after: str | None = None,
        last_event_id: Annotated[str | None, Header()] = None,
    ) -> Response:
        """Give a job's text or its progress as server-sent events, and then its result."""

        async def events() -> AsyncIterator[dict[str, Any]]:
            try:
                async for event in client.job(job_id).stream(last_event_id or after):
                    whole = event.result or event.progress
                    data = whole.model_dump() if whole else {"text": event.text}
                    yield {"event": event.type, "id": event.id, "data": json.dumps(data)}
            except JobError as lost:
                yield {"event": "end", "data": Result.refusal(job_id, "", lost).model_dump_json()}

        await status_of(http, job_id)
        return EventSourceResponse(events(), sep="\n")

    @router.delete("/{job_id}", status_code=202)
    async def revoke(http: Request, job_id: str, erase: bool = False) -> Response:
        """Stop a job. With `erase`, also delete its prompt and its answer from every place."""
        caller = caller_of(http)
        (status,) = await asyncio.to_thread(store.states.read, [job_id])
        if status.is_ours and not caller.sees(status.tenant):
            raise ApiError(404, *unknown)
        # Only a search of the queues finds a job from plain Celery, so that is for the operator.
        if not status.is_ours and (
            caller.key or not await asyncio.to_thread(eraser.queued_tenants, [job_id])
        ):
            raise ApiError(404, *unknown)
        await (client.erase if erase else client.revoke)(job_id)
        (status,) = await asyncio.to_thread(store.states.read, [job_id])
        return PlainJson({"id": job_id, "state": status.state}, 202)

    return router
