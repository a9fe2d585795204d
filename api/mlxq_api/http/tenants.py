"""The routes about a whole tenant: its usage, and stopping or erasing its work."""

import datetime

from fastapi import APIRouter, Request
from starlette.responses import Response

from mlxq.store.operating.erasure import Eraser
from mlxq.store.store import Store
from mlxq.store.tenants.orders import Orders
from mlxq.store.tenants.usage import read_usage
from mlxq_api.batches.erasure import apply_orders
from mlxq_api.batches.storage import Storage
from mlxq_api.http.callers import caller_of
from mlxq_api.http.errors import PlainJson


def routes(store: Store, storage: Storage) -> APIRouter:
    router, eraser = APIRouter(tags=["Tenants"]), Eraser(store)

    @router.delete("/tenants/{tenant:path}", status_code=202)
    def revoke_a_tenant(http: Request, tenant: str, erase: bool = False) -> Response:
        """Stop a tenant's jobs and batches. With `erase`, also delete all its text and files."""
        caller_of(http).require_sight(tenant)
        job_ids = (eraser.erase_tenant if erase else eraser.revoke_tenant)(tenant)
        apply_orders(storage, Orders(store.results))
        return PlainJson({"tenant": tenant, "jobs": len(job_ids)}, 202)

    @router.get("/usage")
    def usage(
        http: Request,
        tenant: str | None = None,
        since: datetime.date | None = None,
        until: datetime.date | None = None,
    ) -> Response:
        """Give jobs and tokens by day, tenant and model. A tenant's key gets only its own."""
        caller_of(http).require_sight(tenant := tenant or caller_of(http).tenant)
        lines = read_usage(store.results, tenant, since, until)
        return PlainJson({"data": [line.model_dump(mode="json") for line in lines]})

    return router
