"""Puts the API together from its routes and its guard."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any

from celery import Celery
from fastapi import FastAPI, Request
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import Response

from mlxq.client.asynchronous import AsyncClient
from mlxq.settings import Settings
from mlxq.store.overview import read_overview
from mlxq.store.store import Store
from mlxq.store.tenants.keys import ApiKeys
from mlxq_api.batches.storage import Storage
from mlxq_api.batches.supervisor import Supervisor
from mlxq_api.http import batches, completions, extract, files, jobs, tenants
from mlxq_api.http.callers import caller_of
from mlxq_api.http.description import describe
from mlxq_api.http.errors import answer_errors
from mlxq_api.http.guard import Guard
from mlxq_api.http.metrics import Metrics
from mlxq_api.http.workers import LiveWorkers


def make_api(celery: Celery, settings: Settings, storage: Storage) -> FastAPI:
    client, store = AsyncClient(celery), Store(celery)
    workers, supervisor = LiveWorkers(store), Supervisor(storage, settings, store)
    keys = ApiKeys(store.results)

    @contextlib.asynccontextmanager
    async def running_batches(api: FastAPI) -> AsyncIterator[None]:
        supervisor.start()
        yield

    # The page at /docs brings its own scripts, so it works offline and runs no other site's code.
    api = FastAPIOffline(
        title="mlxq",
        summary="OpenAI's routes, and jobs by id, in front of mlxq's workers.",
        version=version("mlxq"),
        redoc_url=None,
        lifespan=running_batches,
    )
    operator_key = settings.api_key.get_secret_value() if settings.api_key else None
    api.add_middleware(Guard, operator_key=operator_key, keys=keys, note=storage.root / "needs-key")
    api.include_router(completions.routes(client, store, workers))
    api.include_router(files.routes(storage, store))
    api.include_router(batches.routes(storage, store, supervisor.wake))
    api.include_router(jobs.routes(client, store))
    api.include_router(extract.routes(client, store))
    api.include_router(tenants.routes(store, storage))

    @api.get("/health", tags=["Watching"])
    async def health() -> Any:
        """Give the number of ready workers, or a 503 while Redis is away."""
        ready = sum(report.takes_jobs and not report.problem for report in await workers.live())
        return {"status": "ok", "workers": ready}

    @api.get("/metrics", tags=["Watching"])
    def metrics(http: Request) -> Response:
        """Give the queues' and the workers' figures, for Prometheus."""
        caller_of(http).require_operator()
        text = generate_latest(Metrics(read_overview(store, scans_for_queues=False)))
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    answer_errors(api)
    describe(api)
    return api
