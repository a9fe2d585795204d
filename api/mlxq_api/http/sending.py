"""Gives a request's jobs their ids and its trace, and has them sent only once."""

import asyncio
import hashlib
import json
import time
import uuid
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request

from mlxq.openai_format.errors import ApiError
from mlxq.store.records import Terms
from mlxq.store.store import IDEMPOTENCY_SECONDS, Store
from mlxq_api.batches.records import new_token
from mlxq_api.http.callers import caller_of

ADMITTING_SECONDS = 0.5
SENDING_SECONDS = 5
"""A repeat waits this long for the first request to send its jobs, and then sends them itself."""

_TRACE_HEADERS = ("traceparent", "tracestate", "baggage")


def trace_headers(http: Request) -> dict[str, str]:
    return {name: http.headers[name] for name in _TRACE_HEADERS if name in http.headers}


@dataclass(frozen=True)
class Claim:
    """A request's token, from which its ids are made. A repeat gets the same as the first."""

    token: str
    is_repeatable: bool = False
    """Whether it has an `Idempotency-Key`."""
    is_first: bool = True

    def job_ids(self, count: int) -> list[str]:
        return [str(uuid.uuid5(uuid.UUID(self.token), str(index))) for index in range(count)]


async def admit(
    http: Request, store: Store, content: Any, count: int, seconds: int | None = None
) -> tuple[Claim, list[str]]:
    """Return a valid request's claim, and the ids of those of its jobs that have to be sent.

    `seconds` is the longest that their results are needed.
    """
    claim, tenant = await claim_of(http, store, content), content.get("tenant")
    unsent, deadline = claim.job_ids(count), time.monotonic() + SENDING_SECONDS
    while not claim.is_first and unsent:
        statuses = await asyncio.to_thread(store.states.read, unsent)
        if any(status.is_freed for status in statuses):
            raise ApiError(410, "erased", "this request has run, and its answer was deleted")
        unsent = [i for i, status in zip(unsent, statuses, strict=True) if not status.is_known]
        # The first request claims its ids at once, unless a limit has refused it.
        is_coming = any(status.is_ours and not status.is_known for status in statuses)
        if time.monotonic() > deadline - (0 if is_coming else SENDING_SECONDS - ADMITTING_SECONDS):
            break
        await asyncio.sleep(0.05 if unsent else 0)
    if unsent:
        seconds = IDEMPOTENCY_SECONDS if seconds and claim.is_repeatable else seconds
        terms = Terms(brief=not claim.is_repeatable, seconds=seconds)
        await caller_of(http).admit(store, unsent, tenant, terms)
    return claim, unsent


async def claim_of(http: Request, store: Store, content: Any) -> Claim:
    """Call this once a request is known to be valid, so that a refused one uses up no key."""
    if not (key := _key_of(http, content)):
        return Claim(new_token())
    if token := await earlier_token(http, store, content):
        return Claim(token, is_repeatable=True, is_first=False)
    digest = _digest(content)
    ours = f"{digest}:{new_token()}"
    stored = await asyncio.to_thread(store.claim, key, ours)
    if not stored.startswith(digest):
        message = "this Idempotency-Key has come before with another body; give each its own"
        raise ApiError(422, "idempotency_key_reused", message)
    return Claim(stored.partition(":")[2], is_repeatable=True, is_first=stored == ours)


async def earlier_token(http: Request, store: Store, content: Any) -> str | None:
    """Return the token of the request that this one repeats, without using up its key."""
    # An earlier release stored the keys of the operator's requests without their tenants.
    keys = {_key_of(http, content), _key_of(http, None)}
    for key in filter(None, keys):
        digest, _, token = (await asyncio.to_thread(store.claimed, key) or "").partition(":")
        if digest == _digest(content):
            return token
    return None


def _key_of(http: Request, content: Any) -> str | None:
    if not (key := http.headers.get("idempotency-key")):
        return None
    tenant = caller_of(http).tenant or (isinstance(content, dict) and content.get("tenant"))
    return f"{json.dumps(tenant) if tenant else ''}{http.url.path} {key}"


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
