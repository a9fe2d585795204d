"""OpenAI's routes for batches."""

import asyncio
import shutil
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from pydantic import Field, ValidationError
from starlette.responses import Response

from mlxq.openai_format.errors import ApiError
from mlxq.openai_format.parameters import Part
from mlxq.openai_format.requests import CHAT, route_of
from mlxq.store.store import Store
from mlxq_api.batches.records import KEPT_SECONDS, BatchRecord, now
from mlxq_api.batches.storage import CONTENT, Storage
from mlxq_api.http.callers import caller_of
from mlxq_api.http.description import takes
from mlxq_api.http.errors import PlainJson, invalid_parameter
from mlxq_api.http.files import KeptSeconds, after_id, found, listing, stamp_of
from mlxq_api.http.guard import json_body
from mlxq_api.http.sending import claim_of, earlier_token

Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]],
    Field(max_length=16),
]


class OutputExpiry(Part):
    anchor: Literal["created_at"] = "created_at"
    seconds: KeptSeconds = KEPT_SECONDS


class NewBatch(Part):
    input_file_id: str
    endpoint: str
    completion_window: Annotated[str, Field(pattern=r"^[1-9][0-9]{0,2}h$")] = "24h"
    metadata: Metadata | None = None
    output_expires_after: OutputExpiry = OutputExpiry()


def routes(storage: Storage, store: Store, on_change: Callable[[], None]) -> APIRouter:
    router = APIRouter(prefix="/v1/batches", tags=["Batches"])

    def shown(batch: BatchRecord) -> dict[str, Any]:
        asked_at = not batch.ended_at and storage.cancelling_at(batch.id)
        return batch.shown() | (
            {"status": "cancelling", "cancelling_at": asked_at} if asked_at else {}
        )

    @router.post("", openapi_extra=takes(NewBatch, input_file_id="file-ID", endpoint=CHAT))
    async def create_a_batch(http: Request) -> Response:
        """Run an uploaded file's requests at the lowest priority."""
        try:
            asked = NewBatch.model_validate(given := await json_body(http))
        except ValidationError as error:
            raise invalid_parameter(error) from None
        route_of(asked.endpoint, "endpoint")
        if (token := await earlier_token(http, store, given)) and (
            earlier := storage.batches.read(BatchRecord.prefix + token)
        ):
            return PlainJson(shown(earlier))  # Its input file may be gone by now.
        if (
            file := found(http, storage.files, asked.input_file_id, "input_file_id")
        ).purpose != "batch":
            message = "input_file_id: the file's purpose must be batch"
            raise ApiError(400, "invalid_parameter", message, "input_file_id")
        await caller_of(http).require_tokens(store)
        with (storage.files.folder(file.id) / CONTENT).open("rb") as content:
            key = caller_of(http).key
            token, created_at = (await claim_of(http, store, given)).token, now()
            batch = BatchRecord(
                id=BatchRecord.prefix + token,
                created_at=created_at,
                tenant=file.tenant,
                stamp=await stamp_of(store),
                in_flight=key and key.in_flight,
                tokens_per_day=key and key.tokens_per_day,
                expires_at=created_at + 3600 * int(asked.completion_window.removesuffix("h")),
                output_seconds=asked.output_expires_after.seconds,
                **asked.model_dump(exclude={"output_expires_after"}),
            )
            batch = await asyncio.to_thread(
                storage.batches.add, batch, lambda copy: shutil.copyfileobj(content, copy)
            )
        on_change()
        return PlainJson(shown(batch))

    @router.get("")
    def list_batches(
        http: Request, after: str | None = None, limit: Annotated[int, Query(ge=1, le=100)] = 20
    ) -> Response:
        """List the batches, with the newest first."""
        return listing(
            map(shown, after_id(http, storage.batches, after, is_newest_first=True)), limit
        )

    @router.get("/{batch_id}")
    def read_a_batch(http: Request, batch_id: str) -> Response:
        """Give a batch's status and counts and, once it has ended, the ids of its files."""
        return PlainJson(shown(found(http, storage.batches, batch_id)))

    @router.post("/{batch_id}/cancel")
    def cancel_a_batch(http: Request, batch_id: str) -> Response:
        """Revoke a batch's jobs. The answers that it has already are kept."""
        batch = found(http, storage.batches, batch_id)
        if not batch.ended_at:
            storage.ask_to_cancel(batch.id)
            on_change()
        elif batch.status != "cancelled":
            raise ApiError(409, "batch_ended", f"the batch has ended already, as {batch.status}")
        return PlainJson(shown(batch))

    return router
