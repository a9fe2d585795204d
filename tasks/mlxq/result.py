"""A result: what a job leaves in the result backend."""

from typing import Any, Literal, Self

from pydantic import BaseModel

from mlxq.errors import JobError

FinishReason = Literal["stop", "length", "tool_calls", "revoked", "timeout", "error"]
TOKEN_KINDS = ("prompt", "cached", "computed", "generated", "sampled", "forced")
"""What a worker counts."""


def pointer_step(key: str | int) -> str:
    """One step of a JSON Pointer, as the keys of `confidence` have them."""
    return f"/{str(key).replace('~', '~0').replace('/', '~1')}"


class Error(BaseModel):
    code: str
    message: str


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    cached_tokens: int = 0


class Timing(BaseModel):
    first_token: float | None = None
    total: float = 0.0


class Alternative(BaseModel):
    token: str
    logprob: float


class TokenLogprob(Alternative):
    top: list[Alternative]


class Result(BaseModel):
    """The dict that `mlxq.generate` returns. docs/jobs.md explains each key.

    Codes and finish reasons are plain strings and unknown keys are passed over, so that this
    class can read what a later worker wrote.
    """

    version: int = 1
    id: str
    model: str
    text: str = ""
    reasoning: str | None = None
    parsed: Any = None
    tool_calls: list[dict[str, Any]] = []
    finish_reason: str
    error: Error | None = None
    usage: Usage = Usage()
    timing: Timing = Timing()
    logprobs: list[TokenLogprob] | None = None
    confidence: dict[str, float] | None = None
    skipped_inputs: int = 0
    metadata: Any = None

    @property
    def ran_to_its_end(self) -> bool:
        """Its text is all that a stream shows: none is held back, and none will be thrown away."""
        return self.finish_reason in ("stop", "length", "tool_calls")

    @classmethod
    def refusal(cls, job_id: str, model: str, error: JobError) -> Self:
        """The result of a job that failed before it generated anything."""
        return cls(
            id=job_id,
            model=model,
            finish_reason="error",
            error=Error(code=error.code, message=error.message),
        )
