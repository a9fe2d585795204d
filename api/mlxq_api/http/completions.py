"""OpenAI's routes that answer while the caller waits."""

import asyncio
import contextlib
import json
import logging
import threading
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from typing import Any

import anyio
from fastapi import APIRouter, Request
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from mlxq.client.asynchronous import AsyncClient, AsyncHandle
from mlxq.client.core import REVOKE_SECONDS
from mlxq.errors import JobError
from mlxq.events import Event
from mlxq.job import AnyJob
from mlxq.openai_format import requests
from mlxq.openai_format.errors import ApiError
from mlxq.openai_format.replies import Reply, reply_id, reply_to, whole_reply
from mlxq.openai_format.responses import KEEPS_NOTHING
from mlxq.result import Result
from mlxq.store.retry import ignoring_outages, retry_on_outage
from mlxq.store.store import Store
from mlxq.tasks import LANGUAGE
from mlxq_api.http.callers import caller_of
from mlxq_api.http.description import takes
from mlxq_api.http.errors import PlainJson, raise_for
from mlxq_api.http.guard import json_body
from mlxq_api.http.sending import Claim, admit, earlier_token, trace_headers
from mlxq_api.http.workers import LiveWorkers, ready_names

log = logging.getLogger(__name__)

KEPT_SECONDS = 3600
"""An answer is freed once it is delivered. If its API has died, it expires after this long."""
GRACE_SECONDS = 7
"""A stream gets this long to finish once the API is told to stop."""

Events = AsyncGenerator[tuple[int, Event], None]
"""The events of a request's jobs, each with the index of its choice."""


_HELLO = "Say hello."
_ROUTES: dict[str, tuple[str, dict[str, Any]]] = {
    requests.CHAT: ("Answer a chat", {"messages": [{"role": "user", "content": _HELLO}]}),
    requests.RESPONSES: ("Create a response, which is not stored", {"input": _HELLO}),
    requests.COMPLETIONS: ("Continue a text", {"prompt": "Once upon a time"}),
    requests.EMBEDDINGS: ("Give each text a vector", {"input": [_HELLO]}),
}
"""Each route's summary and example, for `/docs`."""


def routes(client: AsyncClient, store: Store, workers: LiveWorkers) -> APIRouter:
    router = APIRouter(tags=["Models"])

    @router.get("/v1/models")
    async def list_models(http: Request) -> Any:
        """List the names and the aliases of the workers that are ready, and the adapters."""
        names, adapters = (
            ready_names(await workers.live()),
            await asyncio.to_thread(store.adapters.listed),
        )
        names += (n for n, e in adapters.items() if e.is_for_all or caller_of(http).sees(e.tenant))
        return {"object": "list", "data": list(map(_model, dict.fromkeys(names)))}

    @router.get("/v1/models/{model:path}")
    async def read_a_model(http: Request, model: str) -> Any:
        """Find an adapter, or a ready worker by its name, an alias or its model's id."""
        name, adapter = await workers.with_adapter(model, LANGUAGE, caller_of(http).tenant)
        return _model(model if adapter else name)

    async def complete(http: Request) -> Response:
        given = caller_of(http).own(await json_body(http))
        request = requests.read_request(http.scope["route"].path, given)
        kind, count, leaving = request.jobs[0].task.kind, len(request.jobs), anyio.Event()
        name, adapter = await workers.with_adapter(request.body.model, kind, request.jobs[0].tenant)
        # A job that names no model stays so, in case the default changes while it waits.
        model = name if request.body.model or not await workers.has_default(kind) else None
        if not await earlier_token(http, store, given):  # A repeat may have its answer already.
            await workers.require_open(model, request.jobs[0].tenant)
        claim, unsent = await admit(http, store, given, count, KEPT_SECONDS)
        job_ids, priority = claim.job_ids(count), request.body.priority or 0
        log.info("%s has the job(s) %s", reply_id(request, claim.token), ", ".join(job_ids))
        options = {"model": model, "priority": priority, "headers": trace_headers(http)}
        options |= {"adapter": adapter.digest} if adapter else {}
        shown = request.body.model if adapter else None
        followed = [
            _follow(client, store, claim, job_id, job, options if job_id in unsent else None)
            for job_id, job in zip(job_ids, request.jobs, strict=True)
        ]
        events = _events(
            followed,
            [workers.watch(model, kind, request.jobs[0].tenant, job_ids), _shutdown(leaving)],
        )
        # The HTTP status waits for the first event, so that a refused job becomes an HTTP error.
        answering = _first(events) if request.jobs[0].stream else _results(events)
        answer = await _unless_disconnected(http, asyncio.ensure_future(answering))
        if not request.jobs[0].stream:
            return PlainJson(
                whole_reply(request, answer, shown or model or answer[0].model, claim.token)
            )
        reply = reply_to(request, shown or name, claim.token)
        return _Stream(events, _chunks(reply, answer, events), leaving)

    for route, (summary, example) in _ROUTES.items():
        described = takes(requests.BODIES[route], **example)
        router.post(route, summary=summary, openapi_extra=described)(complete)

    @router.api_route(
        requests.RESPONSES + "/{rest:path}",
        methods=["GET", "POST", "DELETE"],
        include_in_schema=False,
    )
    async def stored_response(rest: str) -> Any:
        raise ApiError(404, "not_found", KEEPS_NOTHING)

    return router


class _Stream(EventSourceResponse):
    def __init__(self, events: Events, chunks: AsyncIterator[Any], leaving: anyio.Event) -> None:
        super().__init__(
            (_framed(chunk) async for chunk in chunks),
            sep="\n",
            shutdown_event=leaving,
            shutdown_grace_period=GRACE_SECONDS + 1,
        )
        self._events = events

    async def __call__(self, *args: Any) -> None:
        async with contextlib.aclosing(self._events):
            await super().__call__(*args)


def _framed(chunk: Any) -> dict[str, str]:
    """Return a server-sent event. Only those of `/v1/responses` have a name."""
    if isinstance(chunk, str):
        return {"data": chunk}
    return {"data": json.dumps(chunk), **({"event": chunk["type"]} if "type" in chunk else {})}


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "mlxq"}


async def _shutdown(leaving: anyio.Event) -> None:
    """Raise when the API stops, since to an OpenAI client a stream that just ends has succeeded."""
    await leaving.wait()
    await asyncio.sleep(GRACE_SECONDS)
    raise ApiError(503, "shutting_down", "the API is shutting down; send the request again")


async def _follow(
    client: AsyncClient,
    store: Store,
    claim: Claim,
    job_id: str,
    job: AnyJob,
    options: dict[str, Any] | None,
) -> AsyncGenerator[Event, None]:
    """Send a job if it has `options`, and yield its events.

    Its answer is then freed, and leaving early revokes it. Neither happens if it has an
    `Idempotency-Key`, and so may be asked for again.
    """
    is_settled = claim.is_repeatable
    try:
        handle = client.job(job_id)
        if options is not None:
            handle = await client.submit(job, task_id=job_id, **options)
        async for event in handle.stream() if job.stream else _only_end(handle):
            if event.result and not is_settled:
                with ignoring_outages():
                    await handle.forget()
                is_settled = True
            yield event
    finally:
        if not is_settled:
            threading.Thread(target=_abandon, args=(store, job_id), daemon=True).start()


async def _only_end(handle: AsyncHandle[Result]) -> AsyncIterator[Event]:
    yield Event("end", "", result=await handle.result())


def _abandon(store: Store, job_id: str) -> None:
    def abandon() -> None:
        store.revoke([job_id])
        store.forget(job_id)

    with ignoring_outages():
        retry_on_outage(abandon, REVOKE_SECONDS)


async def _events(
    jobs: list[AsyncGenerator[Event, None]], alarms: list[Coroutine[Any, Any, None]]
) -> Events:
    """Yield the jobs' events, until they have all ended or one of the alarms raises."""
    news: asyncio.Queue[tuple[int, Event] | BaseException] = asyncio.Queue()

    async def follow(index: int, job: AsyncGenerator[Event, None]) -> None:
        async with contextlib.aclosing(job):
            async for event in job:
                news.put_nowait((index, event))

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


async def _chunks(reply: Reply, first: tuple[int, Event], events: Events) -> AsyncIterator[Any]:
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
        return reply.more(index, event.type, more) if more else []

    for chunk in reply.opening():
        yield chunk
    item: tuple[int, Event] | None = first
    try:
        while item:
            for chunk in chunks_for(*item):
                yield chunk
            item = await anext(events, None)
        last: list[Any] = reply.ending([results[index] for index in sorted(results)])
    except (ApiError, JobError) as error:
        last = reply.failure(error if isinstance(error, ApiError) else ApiError.of(error))
    for chunk in last:
        yield chunk
