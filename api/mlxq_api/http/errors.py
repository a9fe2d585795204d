"""Turns whatever a route raises into a response in OpenAI's shape."""

import json
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from mlxq.errors import JobError
from mlxq.openai_format.errors import ApiError
from mlxq.result import Result
from mlxq.store.retry import REDIS_ERRORS


class PlainJson(JSONResponse):
    def render(self, content: Any) -> bytes:
        """Escape all but ASCII.

        Starlette raises on the lone surrogates that a request can bring.
        """
        return json.dumps(content).encode()


def response_to(error: ApiError) -> Response:
    """Unless they are told not to, OpenAI's clients send a request again after 429 and any 5xx."""
    own = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
    own |= {"Retry-After": str(error.retry_after)} if error.retry_after else {}
    advice = {} if error.may_pass_later else {"x-should-retry": "false"}
    return PlainJson({"error": error.error}, error.status, own | advice)


def no_redis() -> ApiError:
    return ApiError(503, "no_redis", "the API cannot reach Redis")


def raise_for(result: Result) -> None:
    """Raise for a failed or revoked job. To OpenAI, an answer that was cut short is no error."""
    if result.finish_reason == "revoked":
        raise ApiError(410, "revoked", "the job was revoked")
    if (error := result.error) and error.code != "cut_short":
        raise ApiError.with_code(error.code, error.message)


def answer_errors(api: FastAPI) -> None:
    async def answer(request: Request, error: Exception) -> Response:
        return response_to(_api_error(request, error))

    ours = ApiError, JobError, OSError, ClientDisconnect
    for kind in (*ours, HTTPException, RequestValidationError, *REDIS_ERRORS, Exception):
        api.add_exception_handler(kind, answer)


def invalid_parameter(error: ValidationError | RequestValidationError, skip: int = 0) -> ApiError:
    """`skip` is how many steps of the problem's place come before the parameter's name."""
    problem = error.errors()[0]
    param = ".".join(map(str, problem["loc"][skip:]))
    message = f"{param or 'the body'}: {problem['msg']}"
    return ApiError(400, "invalid_parameter", message, param or None)


def _api_error(request: Request, error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case JobError():
            return ApiError.of(error)
        case HTTPException():
            code = "invalid_request" if error.status_code == 400 else "unknown_route"
            message = f"{error.detail}: {request.method} {request.url.path}"
            return ApiError(error.status_code, code, message)
        case RequestValidationError():
            return invalid_parameter(error, skip=1)
        case _ if isinstance(error, REDIS_ERRORS):
            return no_redis()
        case OSError():
            message = f"the API cannot use its folder of files: {error.strerror}"
            return ApiError(507, "storage_failed", message)
    return ApiError(500, "internal_error", f"the API raised {type(error).__name__}")
