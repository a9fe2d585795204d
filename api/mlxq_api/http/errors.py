"""Errors in OpenAI's shape."""

import json
from typing import Any

from starlette.responses import JSONResponse, Response

from mlxq.errors import JobError
from mlxq.result import Result

# OpenAI's clients send a request again after 408, 409, 429 and any 5xx.
_STATUSES = {
    "wrong_model": 404,
    "revoked": 410,
    "too_large": 413,
    "constraint_failed": 422,
    "engine_error": 500,
    "worker_crashed": 500,
    "timeout": 504,
}
_TYPES = {401: "authentication_error", 403: "permission_error"}
_CODES = {"context_exceeded": "context_length_exceeded", "wrong_model": "model_not_found"}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        error = {"message": message, "type": kind, "param": param, "code": _CODES.get(code, code)}
        self.body = {"error": error}

    @classmethod
    def of(cls, error: JobError) -> "ApiError":
        return cls(_STATUSES.get(error.code, 400), error.code, error.message, error.field)

    def response(self) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
        return PlainJson(self.body, self.status, headers.get(self.status))


class PlainJson(JSONResponse):
    def render(self, content: Any) -> bytes:
        """Escape all but ASCII.

        Starlette raises on the lone surrogates that a request can bring.
        """
        return json.dumps(content).encode()


def raise_for(result: Result) -> None:
    """Raise for a failed or revoked job. To OpenAI, an answer that was cut short is no error."""
    if result.finish_reason == "revoked":
        raise ApiError(410, "revoked", "the job was revoked")
    if (error := result.error) and error.code != "cut_short":
        raise ApiError(_STATUSES.get(error.code, 400), error.code, error.message)
