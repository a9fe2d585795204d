"""A result as Celery's ending: a return value, an exception, or the state REVOKED.

Exceptions are builtins or Celery's, so that a producer without mlxq can catch them.
"""

from dataclasses import dataclass
from typing import Any, Self

from celery import states
from celery.exceptions import TaskRevokedError, TimeLimitExceeded

from mlxq.result import Result

_EXCEPTIONS = {
    "timeout": TimeLimitExceeded,
    "engine_error": RuntimeError,
    "worker_crashed": RuntimeError,
}


@dataclass(frozen=True)
class Ending:
    state: str
    value: Any
    delivery: str | None = None
    """The message that ended the job. Only that one sends what follows it."""

    @property
    def is_notice(self) -> bool:
        """A REVOKED without a delivery only tells of a revoke: the job's chain still waits."""
        return self.state == states.REVOKED and self.delivery is None

    @classmethod
    def of(cls, result: Result, delivery: str | None, returns_errors: bool = False) -> Self:
        error = result.error
        if error and not returns_errors:
            exception = _EXCEPTIONS.get(error.code, ValueError)(error.message, error.code)
            return cls(states.FAILURE, exception, delivery)
        return cls(states.SUCCESS, result.model_dump(), delivery)

    @classmethod
    def revoked(cls, so_far: Result, delivery: str | None, why: str = "revoked") -> Self:
        partial = {"finish_reason": "revoked", "parsed": None, "confidence": None, "error": None}
        return cls(states.REVOKED, TaskRevokedError(why, so_far.model_dump() | partial), delivery)
