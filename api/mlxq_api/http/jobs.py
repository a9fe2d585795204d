"""Jobs by id, for callers that have no Celery."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from mlxq.client.asynchronous import AsyncClient
from mlxq.client.submission import submission_of
from mlxq.job import Job
from mlxq.openai_format.errors import ApiError
from mlxq.store.states import JobStatus
from mlxq.store.store import Store
from mlxq_api.http.description import takes
from mlxq_api.http.errors import PlainJson
from mlxq_api.http.guard import json_body
from mlxq_api.http.sending import claim_of, trace_headers


def routes(client: AsyncClient, store: Store) -> APIRouter:
    router = APIRouter(prefix="/jobs", tags=["Jobs"])

    async def status_of(job_id: str) -> JobStatus:
        (status,) = await asyncio.to_thread(store.states.read, [job_id])
        if not status.is_known:
            raise ApiError(404, "job_not_found", "there is no job with this id, or it has expired")
        return status

    @router.post("", status_code=202, openapi_extra=takes(Job, prompt="Say hello.", max_tokens=20))
    async def submit(http: Request) -> Response:
        """Queue a job. It also takes `priority`, `countdown`, `expires` and `time_limit`."""
        if not isinstance(fields := await json_body(http), dict):
            raise ApiError(400, "invalid_job", "the body must be a JSON object of a job's fields")
        submission_of(fields, None, {}, {})
        if claim := await claim_of(http, store, fields):
            handle = await claim.submit(client, fields, headers=trace_headers(http))
        else:
            handle = await client.submit(fields, headers=trace_headers(http))
        state = await handle.state() if claim and not claim.is_first else "PENDING"
        body = {"id": (job_id := handle.id), "state": state, "result": None}
        return PlainJson(body, 202, {"Location": f"/jobs/{job_id}"})

    @router.get("/{job_id}")
    async def read(job_id: str, wait: Annotated[float, Query(ge=0, le=300)] = 0) -> Response:
        """Give a job's state, and the result of any ending. `wait` is in seconds."""
        status = await status_of(job_id)
        if wait and not status.result:
            with contextlib.suppress(TimeoutError):
                await client.job(job_id).result(wait)
            status = await status_of(job_id)
        result = status.result and status.result.model_dump()
        return PlainJson({"id": job_id, "state": status.state, "result": result})

    @router.get("/{job_id}/stream")
    async def stream(
        job_id: str, after: str | None = None, last_event_id: Annotated[str | None, Header()] = None
    ) -> Response:
        """Give a job's text as server-sent events, and then its result."""

        async def events() -> AsyncIterator[dict[str, Any]]:
            async for event in client.job(job_id).stream(last_event_id or after):
                data = event.result.model_dump() if event.result else {"text": event.text}
                yield {"event": event.type, "id": event.id, "data": json.dumps(data)}

        await status_of(job_id)
        return EventSourceResponse(events(), sep="\n")

    @router.delete("/{job_id}", status_code=202)
    async def revoke(job_id: str) -> Response:
        """Stop a job. Even an unknown id is revoked, since plain Celery may have sent it."""
        await client.revoke(job_id)
        (status,) = await asyncio.to_thread(store.states.read, [job_id])
        return PlainJson({"id": job_id, "state": status.state}, 202)

    return router
