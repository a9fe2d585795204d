"""The ways in which a job or a command can fail."""

import logging
import re
from typing import Any, Literal

log = logging.getLogger(__name__)

_QUOTING = re.compile(
    r"(recipe|row)(?=: )|(json_schema|schema|regex|grammar|choices|tools)(?=[:. ])"
)

Code = Literal[
    "invalid_job",
    "input_failed",
    "wrong_model",
    "too_large",
    "schema_refused",
    "document_unreadable",
    "context_exceeded",
    "cut_short",
    "constraint_failed",
    "value_unreadable",
    "timeout",
    "engine_error",
    "worker_crashed",
    "load_failed",
    "job_lost",
    "other_tenant",
    "revoked",
]


class JobError(Exception):
    """One job cannot succeed. The message reaches logs whole, so it holds no generated text."""

    def __init__(self, code: Code, message: str, field: str | None = None) -> None:
        """`field` names the field at fault as the caller spelled it, if there is one."""
        super().__init__(message)
        self.code: Code = code
        self.message = message
        self.field = field

    def __reduce__(self) -> tuple[Any, ...]:
        return JobError, (self.code, self.message, self.field)

    @staticmethod
    def of(error: Exception, job_id: str, activity: str) -> "JobError":
        """Return a `JobError` as it is. Log any other error, and return an `engine_error`."""
        if isinstance(error, JobError):
            return error
        log.error("job %s: %s raised", job_id, activity, exc_info=error)
        return JobError("engine_error", f"{activity} raised {type(error).__name__}")


def without_quotes(message: str) -> str:
    """Return an error for logs and events. A refused recipe's or schema's may quote its text."""
    found = _QUOTING.match(message)
    return f"{found[0]}: the job's result has the cause" if found else message


class AmbiguousValueWarning(UserWarning):
    """An instance has a value that could not be read for certain, and has no place to mark it."""


class FailedCheckWarning(UserWarning):
    """An instance fails a check of its recipe, and has no place to say so."""


class SetupError(Exception):
    """Nothing can run until the user changes a file, a flag or a server."""


class GaveUp(Exception):
    """A bulk run that had started cannot go on."""
