"""A result: what a job leaves in the result backend."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, model_serializer

from mlxq.errors import JobError

FinishReason = Literal["stop", "length", "tool_calls", "revoked", "timeout", "error"]
TOKEN_KINDS = (
    "prompt",
    "cached",
    "computed",
    "generated",
    "sampled",
    "forced",
    "drafted",
    "accepted",
)
"""The kinds of token that a worker counts."""
Path = tuple[str | int, ...]
"""The keys and indexes that lead to a value within a JSON value."""


def pointer_step(key: str | int) -> str:
    """Return one step of a JSON Pointer, as in the keys of `confidence`."""
    return f"/{str(key).replace('~', '~0').replace('/', '~1')}"


def pointer_of(path: Path) -> str:
    return "".join(map(pointer_step, path))


def leaves_of(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each value within a JSON value that holds no other, with its path."""
    if value and isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves_of(inner, (*path, key))
    else:
        yield path, value


def with_leaves(value: Any, changes: dict[str, Any], pointer: str = "") -> Any:
    """Return a copy of a JSON value, with other leaves at some JSON Pointers."""
    if pointer in changes:
        return changes[pointer]
    if isinstance(value, dict):
        return {k: with_leaves(v, changes, pointer + pointer_step(k)) for k, v in value.items()}
    if isinstance(value, list):
        return [with_leaves(v, changes, pointer + pointer_step(i)) for i, v in enumerate(value)]
    return value


class Error(BaseModel):
    code: str
    message: str


class Usage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    cached_tokens: int = 0


_COUNTS = tuple(Usage.model_fields)


class Timing(BaseModel):
    first_token: float | None = None
    total: float = 0.0
    queued: float = 0.0


class Alternative(BaseModel):
    token: str
    logprob: float


class TokenLogprob(Alternative):
    top: list[Alternative]


class _Sparse(BaseModel):
    """It is stored without the keys that are None."""

    @model_serializer(mode="wrap")
    def _without_nulls(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}


class Citation(_Sparse):
    start: int
    end: int
    quote: str
    column: str | None = None
    """Under a recipe, this is `text` or another of the row's columns."""
    page: int | None = None
    boxes: list[list[float]] | None = None
    """Left, top, right and bottom, as fractions of the page."""


class Check(_Sparse):
    check: str
    passed: bool
    reason: str | None = None
    """Why it could not be worked out, which counts as failing."""


class RecipeVersion(BaseModel):
    name: str | None
    version: int | None
    """It is None if the job carried its recipe whole."""


REASONS = {
    "order": "its day and its month may be in either order",
    "decimal_mark": "its separator may mark decimals or thousands",
    "sign": "it may be positive or negative",
    "scale": "what stands beside it may be a scale or a unit",
    "era": "its century or its calendar is not certain",
    "language": "one of its words has different meanings in different languages",
    "no_year": "it has no year, and the text does not settle one",
    "no_day": "it names a month and no day",
    "zone": "its time zone is not certain",
    "qualified": "something beside it may change its value",
    "miscopied": "the model wrote it in another way than the text prints it",
    "not_in_source": "the text does not hold this date",
    "rewritten": "it could not be read, so the model worked its value out",
    "unreadable": "it could not be read, so its value is null",
}
"""Why a value is marked as ambiguous. Each code has the words that a message uses for it."""


class Printed(BaseModel):
    """A number, a date or a time as its text prints it."""

    text: str
    readings: list[Any]
    """Each valid value that the text has under some locale. The answer has the first."""
    ambiguous: bool = False
    reason: str | None = None
    """If the value is ambiguous, this is a key of `REASONS`. An earlier release stored none."""

    @property
    def doubt(self) -> str:
        """A sentence's end that says why the value is marked. It quotes nothing of the answer."""
        return REASONS.get(self.reason or "", "it has several readings")


class Candidate(BaseModel):
    """One of the values that the parts of a long text gave for a field."""

    value: Any
    confidence: float
    citation: Citation | None


class Result(BaseModel):
    """The dict that each task returns. docs/reference/jobs.md explains each key.

    Codes and finish reasons are plain strings and unknown keys are passed over, so that this
    class can read what a later worker wrote.
    """

    version: int = 1
    id: str
    model: str
    fingerprint: str | None = None
    """A digest of the weights and any adapter. It is None if no worker had the job."""
    tenant: str | None = None
    text: str = ""
    reasoning: str | None = None
    parsed: Any = None
    tool_calls: list[dict[str, Any]] = Field(default_factory=list)
    finish_reason: str
    error: Error | None = None
    usage: Usage = Field(default_factory=Usage)
    timing: Timing = Field(default_factory=Timing)
    logprobs: list[TokenLogprob] | None = None
    confidence: dict[str, float] | None = None
    citations: dict[str, Citation | None] | None = None
    printed: dict[str, Printed] | None = None
    retries: int = 0
    """How many earlier answers were refused, and shown to the model together with the reason."""
    parts: list[tuple[int, int]] | None = None
    """The start and the end of each part, if the source text was too long for one job."""
    disagreements: dict[str, list[Candidate]] | None = None
    recipe: RecipeVersion | None = None
    checks: list[Check] | None = None
    flagged: list[str] | None = None
    not_in_source: list[str] | None = None
    """The JSON Pointers that a failed check names, and those of copies that the text lacks."""
    pages: int | None = None
    skipped: list[str] | None = None
    """How many pages its documents have, and what their text leaves out."""
    embeddings: list[list[float]] | None = None
    truncated: list[int] | None = None
    """An embedding job has a vector for each input, and the places of the inputs that were cut."""
    token_counts: list[int] | None = None
    """It also has the number of tokens in each input."""
    skipped_inputs: int = 0
    metadata: Any = None

    @property
    def ambiguous(self) -> dict[str, Printed]:
        """The values that are marked, by JSON Pointer."""
        return {at: each for at, each in (self.printed or {}).items() if each.ambiguous}

    @property
    def failed_checks(self) -> list[Check]:
        return [each for each in self.checks or () if not each.passed]

    @property
    def has_failed(self) -> bool:
        """A long text that comes back as its parts has an error too, but its work goes on."""
        return bool(self.error and not self.parts)

    @property
    def ran_to_its_end(self) -> bool:
        """Whether the job generated to its end, so that a stream shows exactly this text."""
        return self.finish_reason in ("stop", "length", "tool_calls")

    def facts(self) -> Self:
        """Return the result without any of the job's own text or metadata."""
        kept = ("id", "model", "fingerprint", "tenant", "finish_reason", "error", "usage", "timing")
        return type(self)(**{name: getattr(self, name) for name in (*kept, "recipe")})

    @classmethod
    def refusal(cls, job_id: str, model: str, error: JobError) -> Self:
        """Return the result of a job that failed before it generated anything."""
        failure = Error(code=error.code, message=error.message)
        return cls(id=job_id, model=model, finish_reason="error", error=failure)


class JobRevoked(JobError):
    """The job was revoked. `partial` holds what it had generated by then."""

    def __init__(self, partial: Result) -> None:
        super().__init__("revoked", f"job {partial.id} was revoked")
        self.partial = partial


def total_usage(results: list[Result]) -> dict[str, int]:
    """Return each count of tokens, summed over several jobs."""
    return {name: sum(getattr(each.usage, name) for each in results) for name in _COUNTS}
