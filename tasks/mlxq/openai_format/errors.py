"""Errors in OpenAI's shape, each with its HTTP status."""

from typing import Self

from mlxq.errors import JobError

_STATUSES = {
    "other_tenant": 403,
    "wrong_model": 404,
    "revoked": 410,
    "too_large": 413,
    "constraint_failed": 422,
    "value_unreadable": 422,
    "document_unreadable": 422,
    "engine_error": 500,
    "worker_crashed": 500,
    "load_failed": 500,
    "job_lost": 503,
    "timeout": 504,
}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {"context_exceeded": "context_length_exceeded", "wrong_model": "model_not_found"}


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        param: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = 2 if status == 503 else retry_after
        self.may_pass_later = (status >= 500 and code not in _STATUSES) or 0 < (
            self.retry_after or 0
        ) <= 60
        """A job that has failed in a worker would fail again, whatever its status."""
        kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        self.error = {
            "message": message,
            "type": kind,
            "param": param,
            "code": _CODES.get(code, code),
        }

    @classmethod
    def of(cls, error: JobError) -> Self:
        return cls.with_code(error.code, error.message, error.field)

    @classmethod
    def with_code(cls, code: str, message: str, param: str | None = None) -> Self:
        """Return the error for one of a job's codes."""
        return cls(_STATUSES.get(code, 400), code, message, param)
