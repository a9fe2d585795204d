"""The ways a job or a command can fail."""

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from mlxq.result import Result

Code = Literal[
    "invalid_job",
    "input_failed",
    "wrong_model",
    "too_large",
    "schema_refused",
    "context_exceeded",
    "cut_short",
    "constraint_failed",
    "timeout",
    "engine_error",
    "worker_crashed",
    "revoked",
]


class JobError(Exception):
    """One job cannot succeed. The message reaches logs whole, so it holds no generated text."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code: Code = code
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        return JobError, (self.code, self.message)


class JobRevoked(JobError):
    def __init__(self, partial: "Result") -> None:
        super().__init__("revoked", f"job {partial.id} was revoked")
        self.partial = partial


class SetupError(Exception):
    """Nothing can run until the user changes a file, a flag or a server."""


class GaveUp(Exception):
    """A run that had started cannot go on."""
