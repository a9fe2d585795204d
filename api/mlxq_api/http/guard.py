"""Decides who may send a request, and limits its size."""

import json
import secrets
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlxq.openai_format.errors import ApiError
from mlxq_api.http.errors import response_to
from mlxq_api.network import is_loopback

MAX_BODY = 16 << 20


class Guard:
    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app = app
        self._key = key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_guarded = scope["type"] == "http" and scope["path"] != "/health"
        refusal = self._refusal(Headers(scope=scope)) if is_guarded else None
        await (response_to(refusal) if refusal else self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> ApiError | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if origin is not None and origin.partition("://")[2] != host:
            return ApiError(
                403, "foreign_origin", "a web page of another origin may not call this API"
            )
        if self._key is None:
            # A page can point its own name at 127.0.0.1, and would then be of the same origin.
            if is_loopback(_name_in(host)):
                return None
            return ApiError(403, "foreign_host", "without MLXQ_API_KEY, call it as localhost")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.strip().encode("latin-1"), self._key.encode())
        if scheme.lower() == "bearer" and is_right:
            return None
        return ApiError(401, "invalid_api_key", "send the API's key as `Authorization: Bearer KEY`")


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
