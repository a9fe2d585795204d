"""Decides who may send a request, and limits its size."""

import asyncio
import contextlib
import json
import logging
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlxq.openai_format.errors import ApiError
from mlxq.store.retry import REDIS_ERRORS, ignoring_outages
from mlxq.store.tenants.keys import ApiKeys, is_key
from mlxq_api.http.callers import Caller
from mlxq_api.http.errors import no_redis, response_to
from mlxq_api.network import is_loopback

log = logging.getLogger(__name__)

MAX_BODY = 16 << 20


class Guard:
    """It leaves the caller in the request's state, where `caller_of` finds it."""

    def __init__(self, app: ASGIApp, operator_key: str | None, keys: ApiKeys, note: Path) -> None:
        """The file `note` records that keys were made, since Redis may lose them."""
        self._app = app
        self._operator_key = operator_key
        self._keys = keys
        self._note, self._has_keys = note, note.exists()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "lifespan" and await self._needs_key():
            log.info("every request needs a key, since %s says that tenants have keys", self._note)
        if scope["type"] == "http" and scope["path"] != "/health":
            try:
                scope.setdefault("state", {})["caller"] = await self._caller(Headers(scope=scope))
            except ApiError as refusal:
                app = response_to(refusal)
            except REDIS_ERRORS:
                app = response_to(no_redis())
        await app(scope, receive, send)

    async def _caller(self, headers: Headers) -> Caller:
        host, origin = headers.get("host", ""), headers.get("origin")
        if origin is not None and origin.partition("://")[2] != host:
            message = "a web page of another origin may not call this API"
            raise ApiError(403, "foreign_origin", message)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else ""
        if self._operator_key and secrets.compare_digest(
            given.encode("latin-1"), self._operator_key.encode()
        ):
            return Caller()
        if is_key(given):
            if key := await asyncio.to_thread(self._keys.find, given):
                self._note_keys()
                return Caller(key)
            raise ApiError(401, "invalid_api_key", "this key is unknown, or has been revoked")
        if self._operator_key or await self._needs_key():
            message = "send an API key as `Authorization: Bearer KEY`"
            raise ApiError(401, "invalid_api_key", message)
        # A page can point its own name at 127.0.0.1, and would then be of the same origin.
        if not is_loopback(_name_in(host)):
            raise ApiError(403, "foreign_host", "without MLXQ_API_KEY, call it as localhost")
        return Caller(has_no_key=True)

    async def _needs_key(self) -> bool:
        """Once there are keys, a tenant must not become the operator by leaving its own out."""
        with ignoring_outages():
            if not self._has_keys and await asyncio.to_thread(self._keys.exist):
                self._note_keys()
        return self._has_keys

    def _note_keys(self) -> None:
        if not self._has_keys:
            self._has_keys = True
            with contextlib.suppress(OSError):  # A full disk must not refuse a right key.
                self._note.parent.mkdir(parents=True, exist_ok=True)
                self._note.touch()


def limited(request: Request, most: int, framing: int = 0) -> Request:
    """Return a request whose body raises once it is past so many bytes and their framing."""
    too_large = ApiError(413, "too_large", f"the body is past the limit of {most >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > (room := most + framing):
        raise too_large

    async def receive() -> Message:
        nonlocal room
        message = await request.receive()
        if (room := room - len(message.get("body", b""))) < 0:
            raise too_large
        return message

    return Request(request.scope, receive)


async def json_body(request: Request) -> Any:
    body = await limited(request, MAX_BODY).body()
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, "invalid_json", f"the body is not JSON: {error}") from None


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
