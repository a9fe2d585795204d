"""What a request's headers ask of its jobs: to carry its trace, and to be sent only once."""

import asyncio
import hashlib
import json
import time
import uuid
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request

from mlxq.client.asynchronous import AsyncClient, AsyncHandle
from mlxq.client.submission import Input
from mlxq.openai_format.errors import ApiError
from mlxq.result import Result
from mlxq.store.store import Store
from mlxq_api.batches.records import new_token

SENDING_SECONDS = 5
"""A repeat waits this long for the first request to send its jobs, and then sends them itself."""

_TRACE_HEADERS = ("traceparent", "tracestate", "baggage")


def trace_headers(http: Request) -> dict[str, str]:
    return {name: http.headers[name] for name in _TRACE_HEADERS if name in http.headers}


@dataclass(frozen=True)
class Claim:
    """A request with an `Idempotency-Key`. Its repeats get the same token, and so the same ids."""

    store: Store
    token: str
    is_first: bool

    async def submit(
        self, client: AsyncClient, job: Input, index: int = 0, **options: Any
    ) -> AsyncHandle[Result]:
        job_id = str(uuid.uuid5(uuid.UUID(self.token), str(index)))
        deadline = time.monotonic() + SENDING_SECONDS
        while not self.is_first and time.monotonic() < deadline:
            (status,) = await asyncio.to_thread(self.store.states.read, [job_id])
            if status.is_known:
                return client.job(job_id)
            await asyncio.sleep(0.05)
        handle: AsyncHandle[Result] = await client.submit(job, task_id=job_id, **options)
        return handle


async def claim_of(http: Request, store: Store, content: Any) -> Claim | None:
    """Call this once a request is known to be valid, so that a refused one uses up no key."""
    if not (key := _key_of(http)):
        return None
    digest = _digest(content)
    ours = f"{digest}:{new_token()}"
    stored = await asyncio.to_thread(store.claim, key, ours)
    if not stored.startswith(digest):
        message = "this Idempotency-Key has come before with another body; give each its own"
        raise ApiError(422, "idempotency_key_reused", message)
    return Claim(store, stored.partition(":")[2], is_first=stored == ours)


async def token_for(http: Request, store: Store, content: Any) -> str:
    """Return the token for the id of a new file or batch."""
    claim = await claim_of(http, store, content)
    return claim.token if claim else new_token()


async def earlier_token(http: Request, store: Store, content: Any) -> str | None:
    """Return the token of the request that this one repeats, without using up its key."""
    stored = (key := _key_of(http)) and await asyncio.to_thread(store.claimed, key)
    digest, _, token = (stored or "").partition(":")
    return token if digest == _digest(content) else None


def _key_of(http: Request) -> str | None:
    return f"{http.url.path} {key}" if (key := http.headers.get("idempotency-key")) else None


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
