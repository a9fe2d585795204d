"""Puts the API together from its routes and its guard."""

from typing import Any

from celery import Celery
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from mlxq.client.asynchronous import AsyncClient
from mlxq.errors import JobError
from mlxq.store.overview import read_overview
from mlxq.store.retry import REDIS_ERRORS
from mlxq.store.store import Store
from mlxq_api.http import completions, jobs
from mlxq_api.http.errors import ApiError
from mlxq_api.http.guard import Guard
from mlxq_api.http.metrics import Metrics
from mlxq_api.http.workers import LiveWorkers


def make_api(celery: Celery, key: str | None) -> FastAPI:
    client, store = AsyncClient(celery), Store(celery)
    workers = LiveWorkers(store.workers)
    api = FastAPI(title="mlxq", openapi_url=None)
    api.add_middleware(Guard, key=key)
    api.include_router(completions.routes(client, workers))
    api.include_router(jobs.routes(client, store))

    @api.get("/health")
    async def health() -> Any:
        ready = sum(report.state == "ready" for report in await workers.live())
        return {"status": "ok", "workers": ready}

    @api.get("/metrics")
    def metrics() -> Response:
        text = generate_latest(Metrics(read_overview(store, scans_for_queues=False)))
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    expected = ApiError, JobError, HTTPException, RequestValidationError, ClientDisconnect
    for kind in (*expected, *REDIS_ERRORS, Exception):
        api.add_exception_handler(kind, _answer)
    return api


async def _answer(request: Request, error: Exception) -> Response:
    match error:
        case ApiError():
            return error.response()
        case JobError():
            return ApiError.of(error).response()
        case HTTPException():
            message = f"{error.detail}: {request.method} {request.url.path}"
            return ApiError(error.status_code, "unknown_route", message).response()
        case RequestValidationError():
            param, message = error.errors()[0]["loc"][-1], error.errors()[0]["msg"]
            return ApiError(400, "invalid_parameter", f"{param}: {message}", param).response()
        case _ if isinstance(error, REDIS_ERRORS):
            return ApiError(503, "no_redis", "the API cannot reach Redis").response()
    return ApiError(500, "internal_error", f"the API raised {type(error).__name__}").response()
