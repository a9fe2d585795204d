"""OpenAI's routes for files, which hold a batch's requests and its answers."""

import asyncio
import hashlib
import itertools
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import UploadFile
from starlette.responses import FileResponse, Response

from mlxq.openai_format.errors import ApiError
from mlxq.store.retry import ignoring_outages
from mlxq.store.store import Store
from mlxq_api.batches.records import KEPT_SECONDS, FileRecord, Record, now
from mlxq_api.batches.storage import CONTENT, Records, Storage
from mlxq_api.http.callers import caller_of
from mlxq_api.http.description import takes
from mlxq_api.http.errors import PlainJson, invalid_parameter
from mlxq_api.http.guard import limited
from mlxq_api.http.sending import claim_of

MAX_FILE = 200 << 20
_FORM_BYTES = 64 << 10
"""Room for the rest of the form, beside a file of the largest size."""

R = TypeVar("R", bound=Record)
KeptSeconds = Annotated[int, Field(ge=3600, le=KEPT_SECONDS)]


class Upload(BaseModel):
    file: Any = Field(json_schema_extra={"type": "string", "format": "binary"})
    purpose: Literal["batch"]
    anchor: Literal["created_at"] = Field("created_at", alias="expires_after[anchor]")
    seconds: KeptSeconds = Field(KEPT_SECONDS, alias="expires_after[seconds]")


def routes(storage: Storage, store: Store) -> APIRouter:
    router = APIRouter(prefix="/v1/files", tags=["Files"])

    @router.post("", openapi_extra=takes(Upload, "multipart/form-data"))
    async def upload_a_file(http: Request) -> Response:
        """Store a JSON Lines file of requests for a batch. It may have 200 MiB."""
        async with limited(http, MAX_FILE, _FORM_BYTES).form(max_files=1, max_fields=16) as form:
            try:
                upload = Upload.model_validate(dict(form))
            except ValidationError as error:
                raise invalid_parameter(error) from None
            if not isinstance(upload.file, UploadFile):
                raise ApiError(
                    400, "invalid_parameter", "file: it must be a file, not text", "file"
                )
            content: Any = upload.file.file
            digest = await asyncio.to_thread(hashlib.file_digest, content, "sha256")
            body = [digest.hexdigest(), upload.file.filename, upload.seconds]
            token = (await claim_of(http, store, body)).token
            record = FileRecord(
                id=FileRecord.prefix + token,
                filename=upload.file.filename or "file",
                purpose=upload.purpose,
                tenant=caller_of(http).tenant,
                stamp=await stamp_of(store),
                expires_at=now() + upload.seconds,
            )
            content.seek(0)
            blocks = iter(lambda: content.read(1 << 20), b"")
            return PlainJson((await asyncio.to_thread(storage.add_file, record, blocks)).shown())

    @router.get("")
    def list_files(
        http: Request,
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
        order: Literal["asc", "desc"] = "desc",
        purpose: str | None = None,
    ) -> Response:
        """List the files that have not expired."""
        files = after_id(http, storage.files, after, is_newest_first=order == "desc")
        return listing((f.shown() for f in files if purpose in (None, f.purpose)), limit)

    @router.get("/{file_id}")
    def read_a_file(http: Request, file_id: str) -> Response:
        """Give a file's name, size and expiry."""
        return PlainJson(found(http, storage.files, file_id).shown())

    @router.get("/{file_id}/content")
    def download_a_file(http: Request, file_id: str) -> Response:
        """Give a file's bytes."""
        path = storage.files.folder(found(http, storage.files, file_id).id) / CONTENT
        return FileResponse(
            path, media_type="application/octet-stream", filename=f"{file_id}.jsonl"
        )

    @router.delete("/{file_id}")
    def delete_a_file(http: Request, file_id: str) -> Response:
        """Delete a file. A batch that was made from it goes on."""
        storage.files.remove(found(http, storage.files, file_id).id)
        return PlainJson({"id": file_id, "object": "file", "deleted": True})

    return router


async def stamp_of(store: Store) -> float:
    """Return the time by Redis's clock or, while that is away, by this machine's."""
    with ignoring_outages():
        return await asyncio.to_thread(store.results.now)
    return time.time()


def found(http: Request, records: Records[R], record_id: str, param: str | None = None) -> R:
    if (record := records.read(record_id)) and caller_of(http).sees_record(record):
        return record
    message = f"there is no {record_id!r:.100}. It has expired, was deleted, or was made "
    message += "through an API with another --files"
    raise ApiError(400 if param else 404, "not_found", f"{param or 'id'}: {message}", param)


def after_id(
    http: Request, records: Records[R], after: str | None, is_newest_first: bool
) -> Iterator[R]:
    """Return the caller's records after an id, which may have been deleted since it was listed."""
    ids = records.ids()
    if after:
        if not records.id_pattern.fullmatch(after):
            raise ApiError(400, "not_found", "after: it is not an id from this list", "after")
        ids = [each for each in ids if (each < after if is_newest_first else each > after)]
    live = filter(None, map(records.read, reversed(ids) if is_newest_first else ids))
    return (record for record in live if caller_of(http).sees_record(record))


def listing(items: Iterator[dict[str, Any]], limit: int) -> Response:
    page = list(itertools.islice(items, limit))
    first, last = (page[0]["id"], page[-1]["id"]) if page else (None, None)
    ends = {"first_id": first, "last_id": last, "has_more": next(items, None) is not None}
    return PlainJson({"object": "list", "data": page, **ends})
