"""The parameters that the routes share, and the job's fields that they stand for."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field, model_validator

from mlxq.errors import JobError
from mlxq.job import EmbedJob, Job
from mlxq.names import MAX_TENANT_LENGTH

BUDGETS = (
    *("thinking_budget", "thinking_token_budget"),
    *("reasoning_budget_tokens", "thinking_budget_tokens"),
)

Json = dict[str, Any]
Setting = tuple[str, str, Any]
"""A job's field, the request's name for it, and its value."""


def refusal(parameter: str, reason: str) -> JobError:
    return JobError("invalid_job", f"{parameter}: {reason}", parameter)


class Part(BaseModel, strict=True, extra="forbid"):
    misplaced: ClassVar[dict[str, str]] = {}
    """The advice for each key that is not passed over, since part of the request would be lost."""

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("it must be an object")
        for name, advice in cls.misplaced.items():
            if given.get(name):
                raise ValueError(f"{name} cannot be used here; {advice}")
        return {name: value for name, value in given.items() if value is not None}


class StreamOptions(Part, extra="ignore"):
    include_usage: Any = False


class StructuredOutputs(Part):
    json_schema: Any = Field(None, alias="json")
    regex: Any = None
    choices: Any = Field(None, alias="choice")
    grammar: Any = None


class NamedSchema(Part):
    name: Any = None
    strict: Any = None
    description: Any = None
    rules: Json = Field({"type": "object"}, alias="schema")

    def described(self) -> Json:
        return ({"description": self.description} if self.description else {}) | self.rules


class ResponseFormat(Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def settings(self) -> Iterator[Setting]:
        if (self.type == "json_schema") != bool(self.json_schema):
            raise refusal("response_format", "json_schema goes with the type json_schema alone")
        if self.type != "text":
            yield "json_schema", "response_format", (self.json_schema or NamedSchema()).described()


class Body(Part, extra="ignore"):
    """A parameter that is not declared must be in `passed_on`, `renamed` or `hints`."""

    job_type: ClassVar[type[Job] | type[EmbedJob]] = Job
    passed_on: ClassVar[set[str]] = set()
    renamed: ClassVar[dict[str, str]] = {}
    hints: ClassVar[set[str]] = set()
    """These ask nothing of the answer, so they are accepted and have no effect."""

    model: str | None = None
    priority: Annotated[int, Field(ge=0, le=9)] | None = None
    user: Any = None

    @property
    def jobs_per_prompt(self) -> int:
        return 1

    def prompts(self) -> list[Json]:
        """Return, for each prompt, the job's fields that no parameter sets directly."""
        raise NotImplementedError

    def settings(self, given: Json) -> Iterator[Setting]:
        for name, value in given.items():
            if value is None or name in type(self).model_fields or name in self.hints:
                continue
            if name not in self.passed_on and name not in self.renamed:
                raise refusal(name, self._why_not(name))
            is_off = name in BUDGETS and value == -1
            yield self.renamed.get(name, name), name, None if is_off else value
        if self.user and isinstance(self.user, str):
            yield "user", "user", _short(self.user)

    def _why_not(self, name: str) -> str:
        return "mlxq does not support it; leave it out"


class GenerationBody(Body):
    passed_on = {
        *("temperature", "top_p", "min_p", "seed", "logit_bias", "stop", "presence_penalty"),
        *("frequency_penalty", "repetition_penalty", "show_schema", "confidence", "stream"),
        *("tenant", "shared_system", "cite", "as_printed", "locale"),
    }
    renamed = dict.fromkeys(BUDGETS, "thinking_budget")
    hints = {
        *("metadata", "store", "service_tier", "safety_identifier", "prediction"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    }

    top_k: Any = 0
    stream_options: StreamOptions = StreamOptions()
    structured_outputs: StructuredOutputs = StructuredOutputs()

    def settings(self, given: Json) -> Iterator[Setting]:
        yield from super().settings(given)
        yield "top_k", "top_k", 0 if self.top_k == -1 else self.top_k
        for field in sorted(self.structured_outputs.model_fields_set):
            name = StructuredOutputs.model_fields[field].alias or field
            yield field, f"structured_outputs.{name}", getattr(self.structured_outputs, field)


def _short(user: str) -> str:
    """OpenAI takes any string as `user`, so one that a job would refuse is replaced by its hash."""
    if len(user) <= MAX_TENANT_LENGTH and user.isprintable():
        return user
    return hashlib.sha256(user.encode(errors="surrogatepass")).hexdigest()
