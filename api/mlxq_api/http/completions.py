"""OpenAI's routes."""

import asyncio
import contextlib
import json
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from typing import Any

import anyio
from fastapi import APIRouter, Request
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from mlxq.client.asynchronous import AsyncClient
from mlxq.events import Event
from mlxq.job import Job
from mlxq.openai_format import requests
from mlxq.openai_format.replies import Reply
from mlxq.result import JobRevoked, Result
from mlxq_api.http.errors import ApiError, PlainJson, raise_for
from mlxq_api.http.guard import json_body
from mlxq_api.http.workers import LiveWorkers

GRACE_SECONDS = 7
"""A stream gets this long to finish once the API is told to stop."""

Events = AsyncGenerator[tuple[int, Event], None]
"""The events of a request's jobs, each with the index of its choice."""


def routes(client: AsyncClient, workers: LiveWorkers) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/models")
    async def models() -> Any:
        names = sorted({report.name for report in await workers.live() if report.state == "ready"})
        return {"object": "list", "data": [_model(name) for name in names]}

    @router.get("/v1/models/{model:path}")
    async def model(model: str) -> Any:
        return _model(await workers.name_for(model))

    @router.post(requests.CHAT)
    @router.post(requests.COMPLETIONS)
    async def complete(http: Request) -> Response:
        request = requests.read_request(http.scope["route"].path, await json_body(http))
        name = await workers.name_for(request.model)
        reply, leaving = Reply(request, name), anyio.Event()
        events = _events(client, request, name, [workers.watch(name), _shutdown(leaving)])
        # The HTTP status waits for the first event, so that a refused job becomes an HTTP error.
        answering = _first(events) if request.jobs[0].stream else _results(events)
        answer = await _unless_disconnected(http, asyncio.ensure_future(answering))
        if not request.jobs[0].stream:
            return PlainJson(reply.whole(answer))
        return _Stream(events, _chunks(request, reply, answer, events), leaving)

    return router


class _Stream(EventSourceResponse):
    def __init__(self, events: Events, chunks: AsyncIterator[str], leaving: anyio.Event) -> None:
        super().__init__(
            chunks, sep="\n", shutdown_event=leaving, shutdown_grace_period=GRACE_SECONDS + 1
        )
        self._events = events

    async def __call__(self, *args: Any) -> None:
        async with contextlib.aclosing(self._events):
            await super().__call__(*args)


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "mlxq"}


async def _shutdown(leaving: anyio.Event) -> None:
    """Raise when the API stops, since to an OpenAI client a stream that just ends has succeeded."""
    await leaving.wait()
    await asyncio.sleep(GRACE_SECONDS)
    raise ApiError(503, "shutting_down", "the API is shutting down; send the request again")


async def _events(
    client: AsyncClient,
    request: requests.Request,
    name: str,
    alarms: list[Coroutine[Any, Any, None]],
) -> Events:
    """Run the jobs and yield their events, until they have all ended or one of the alarms raises.

    Any job that has not ended when the generator is closed is revoked.
    """
    news: asyncio.Queue[tuple[int, Event] | BaseException] = asyncio.Queue()
    jobs = request.jobs
    options: dict[str, Any] = {"model": name, "priority": request.priority or 0}

    async def follow(index: int, job: Job) -> None:
        if job.stream:
            async with contextlib.aclosing(client.stream(job, **options)) as stream:
                async for event in stream:
                    news.put_nowait((index, event))
            return
        try:
            result = await client.generate(job, **options)
        except JobRevoked as revoked:
            result = revoked.partial
        news.put_nowait((index, Event("end", "", result=result)))

    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            news.put_nowait(error)

    work = [*(follow(*pair) for pair in enumerate(jobs)), *alarms]
    tasks, unfinished = [asyncio.create_task(each) for each in work], len(jobs)
    for task in tasks:
        task.add_done_callback(report)
    try:
        while unfinished:
            if isinstance(item := await news.get(), BaseException):
                raise item
            if result := item[1].result:
                unfinished -= 1
                raise_for(result)
            yield item
    finally:
        for task in tasks:
            task.cancel()


async def _first(events: Events) -> Any:
    return await anext(events)


async def _results(events: Events) -> Any:
    results = {index: event.result async for index, event in events}
    return [results[index] for index in sorted(results)]


async def _unless_disconnected(http: Request, answering: asyncio.Future[Any]) -> Any:
    leaving = asyncio.ensure_future(http.receive())  # After the body, only a disconnect can come.
    try:
        await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not answering.done():
            raise ApiError(410, "revoked", "the client went away")
        return answering.result()
    finally:
        answering.cancel()
        leaving.cancel()


async def _chunks(
    request: requests.Request, reply: Reply, first: tuple[int, Event], events: Events
) -> AsyncIterator[str]:
    """Yield a stream's chunks.

    It cannot start over, so a job that reruns must repeat what was sent.
    """
    sent: defaultdict[tuple[int, str], str] = defaultdict(str)
    written: defaultdict[tuple[int, str], str] = defaultdict(str)
    results: dict[int, Result] = {}
    differs = ApiError(
        500, "restarted", "the job ran again and wrote something else; send it again"
    )

    def chunks_for(index: int, event: Event) -> list[dict[str, Any]]:
        keys = [(index, kind) for kind in ("reasoning", "text")]
        if event.result:
            if any(sent[key] != written[key] for key in keys):
                raise differs
            results[index] = event.result
            return reply.closing(index, event.result)
        if event.type == "reset":
            written.update(dict.fromkeys(keys, ""))
            return []
        key = index, event.type
        written[key] += event.text
        if not written[key].startswith(sent[key][: len(written[key])]):
            raise differs
        more = written[key][len(sent[key]) :]
        sent[key] += more
        return [reply.more(index, event.type, more)] if more else []

    for index in range(len(request.jobs)) if request.is_chat else ():
        yield json.dumps(reply.opening(index))
    item: tuple[int, Event] | None = first
    try:
        while item:
            for chunk in chunks_for(*item):
                yield json.dumps(chunk)
            item = await anext(events, None)
    except ApiError as error:
        yield json.dumps(error.body)
        return
    if request.streams_usage:
        yield json.dumps(reply.usage_chunk([results[index] for index in sorted(results)]))
    yield "[DONE]"
