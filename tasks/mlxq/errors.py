"""The ways a job or a command can fail."""

from typing import Literal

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
]


class JobError(Exception):
    """One job cannot succeed. The message reaches logs whole, so it holds no generated text."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code: Code = code
        self.message = message


class SetupError(Exception):
    """Nothing can run until the user changes a file, a flag or a server."""


class GaveUp(Exception):
    """A run that had started cannot go on."""
