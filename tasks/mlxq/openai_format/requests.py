"""OpenAI's two completion requests, and the jobs that each asks for.

The models here check only what OpenAI spells differently. A value that a job takes as it is gets
checked by `Job`, under the name that the request gave it.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from mlxq.errors import JobError
from mlxq.job import MAX_TENANT_LENGTH, Job, as_list, check_sizes, refusal_of
from mlxq.settings import MAX_JOB_BYTES

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
MAX_CHOICES = 128

_BUDGETS = (
    *("thinking_budget", "thinking_token_budget"),
    *("reasoning_budget_tokens", "thinking_budget_tokens"),
)
_ECHOED = {"refusal", "annotations", "parsed", "reasoning", "reasoning_content"}
"""Clients send these keys of a reply back in later requests. They are no part of a prompt."""

Setting = tuple[str, str, Any]
"""A job's field, the request's name for it, and its value."""


@dataclass(frozen=True)
class Request:
    is_chat: bool
    model: str | None
    jobs: list[Job]
    """There is one job for each choice."""
    per_prompt: int
    streams_usage: bool
    priority: int | None = None


class _Part(BaseModel, strict=True, extra="forbid"):
    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("it must be an object")
        return {name: value for name, value in given.items() if value is not None}


class _StreamOptions(_Part):
    include_usage: Any = False


class _StructuredOutputs(_Part):
    json_schema: Any = Field(None, alias="json")
    regex: Any = None
    choices: Any = Field(None, alias="choice")
    grammar: Any = None


class _NamedSchema(_Part):
    name: Any = None
    strict: Any = None
    description: Any = None
    rules: dict[str, Any] = Field(alias="schema")


class _ResponseFormat(_Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _NamedSchema | None = None

    def settings(self) -> Iterator[Setting]:
        if (self.type == "json_schema") != bool(named := self.json_schema):
            raise _refusal("response_format", "json_schema goes with the type json_schema alone")
        if named:
            described = {"description": named.description} if named.description else {}
            yield "json_schema", "response_format", described | named.rules
        elif self.type == "json_object":
            yield "json_schema", "response_format", {"type": "object"}


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _ChatMessage(_Part, extra="allow"):
    content: list[_TextPart] | None = None
    tool_calls: list[dict[str, Any]] | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _text_is_one_part(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def for_job(self) -> dict[str, Any]:
        message = {k: v for k, v in (self.model_extra or {}).items() if k not in _ECHOED}
        if message.get("role") == "developer":
            message["role"] = "system"
        if self.content is not None:
            message["content"] = "\n".join(part.text for part in self.content)
        if self.tool_calls is not None:
            message["tool_calls"] = [_bare_call(call) for call in self.tool_calls]
        return message


class _Body(_Part, extra="ignore"):
    """The parameters of both routes. Any that is not declared must be one of `passed_on`."""

    passed_on: ClassVar[set[str]] = {
        *("temperature", "top_p", "min_p", "seed", "logit_bias", "stop", "presence_penalty"),
        *("frequency_penalty", "repetition_penalty", "show_schema", "confidence", "stream"),
        *("tenant", "cite", "as_printed", "locale"),
    }

    model: str | None = None
    n: int = 1
    priority: Annotated[int, Field(ge=0, le=9)] | None = None
    user: Any = None
    top_k: Any = 0
    stream_options: _StreamOptions = _StreamOptions()
    response_format: _ResponseFormat = _ResponseFormat(type="text")
    structured_outputs: _StructuredOutputs = _StructuredOutputs()
    reasoning_effort: Literal["none"] | None = None

    # These are taken only at the value that changes nothing.
    store: Literal[False] = False
    echo: Literal[False] = False
    best_of: Literal[1] = 1
    suffix: Literal[""] = ""
    modalities: list[Literal["text"]] = []
    service_tier: Literal["auto", "default"] = "auto"

    def prompts(self) -> list[dict[str, Any]]:
        """Return, for each prompt, the job's fields that only this route has."""
        raise NotImplementedError

    def settings(self, given: dict[str, Any]) -> Iterator[Setting]:
        for name, value in given.items():
            if value is None or name in type(self).model_fields:
                continue
            if name in self.passed_on:
                yield name, name, value
            elif name in ("max_tokens", "max_completion_tokens"):
                yield "max_tokens", name, value
            elif name in _BUDGETS:
                yield "thinking_budget", name, None if value == -1 else value
            elif name not in ("metadata", "safety_identifier", "prompt_cache_key"):
                raise _refusal(name, "mlxq does not support it; leave it out")
        if given.get("tenant") is None and self.user and isinstance(self.user, str):
            yield "tenant", "user", _tenant_of(self.user)
        yield "top_k", "top_k", 0 if self.top_k == -1 else self.top_k
        if self.reasoning_effort:
            yield "thinking_budget", "reasoning_effort", 0
        for field in sorted(self.structured_outputs.model_fields_set):
            name = _StructuredOutputs.model_fields[field].alias or field
            yield field, f"structured_outputs.{name}", getattr(self.structured_outputs, field)
        yield from self.response_format.settings()


class _ChatBody(_Body):
    passed_on = _Body.passed_on | {"tools", "tool_choice", "parallel_tool_calls"}
    passed_on |= {"chat_template_kwargs"}

    messages: Annotated[list[_ChatMessage], Field(min_length=1)]
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0

    def prompts(self) -> list[dict[str, Any]]:
        if self.top_logprobs and not self.logprobs:
            raise _refusal("top_logprobs", "it needs logprobs to be true")
        logprobs = self.top_logprobs if self.logprobs else None
        return [{"messages": [each.for_job() for each in self.messages], "logprobs": logprobs}]


class _CompletionBody(_Body):
    prompt: Annotated[list[str], Field(min_length=1), BeforeValidator(as_list)]
    logprobs: int | None = None

    def prompts(self) -> list[dict[str, Any]]:
        fields = {"raw": True, "max_tokens": 16, "logprobs": self.logprobs}
        return [{"prompt": text, **fields} for text in self.prompt]


def read_request(url: Any, given: Any) -> Request:
    """Raises a `JobError` whose `field` is the parameter that cannot be honoured."""
    if url not in (CHAT, COMPLETIONS):
        raise _refusal("url", f"it must be {CHAT} or {COMPLETIONS}")
    if not isinstance(given, dict):
        raise JobError("invalid_job", "the body must be a JSON object")
    check_sizes(given)
    try:
        body = (_ChatBody if url == CHAT else _CompletionBody).model_validate(given)
    except ValidationError as error:
        raise refusal_of(error) from None
    fields: dict[str, Any] = {"on_error": "return"}
    names: dict[str, str] = {}
    for field, name, value in body.settings(given):
        if fields.setdefault(field, value) != value:
            raise _refusal(name, f"it differs from {names[field]}, which is the same setting")
        names[field] = name
    prompts = body.prompts()
    jobs: list[Job] = []
    if not 1 <= body.n * len(prompts) <= MAX_CHOICES:
        raise _refusal("n", f"a request has from 1 to {MAX_CHOICES} choices")
    for prompt in prompts:
        job = Job.parse(prompt | fields, names)
        if not jobs and body.n * len(prompts) > 1:
            _check_total_size(body.n, prompts, fields)
        seeds = [None if job.seed is None else (job.seed + i) % 2**64 for i in range(body.n)]
        jobs += [job.model_copy(update={"seed": seed}) for seed in seeds]
    streams_usage = bool(body.stream_options.include_usage)
    return Request(url == CHAT, body.model, jobs, body.n, streams_usage, body.priority)


def _check_total_size(choices: int, prompts: list[dict[str, Any]], shared: dict[str, Any]) -> None:
    """Refuse a request that would be large once each of its choices has its own copy."""
    size = choices * (len(json.dumps(prompts)) + len(prompts) * len(json.dumps(shared)))
    if size > MAX_JOB_BYTES:
        message = f"its {choices * len(prompts)} choices would be {size / 2**20:,.0f} MiB of jobs"
        limit = f"the limit is {MAX_JOB_BYTES >> 20} MiB. Ask for fewer choices at a time"
        raise JobError("too_large", f"n: {message}; {limit}", "n")


def _tenant_of(user: str) -> str:
    """OpenAI takes any string as `user`, so one that is no valid tenant is replaced by its hash."""
    if len(user) <= MAX_TENANT_LENGTH and user.isprintable():
        return user
    return hashlib.sha256(user.encode(errors="surrogatepass")).hexdigest()


def _refusal(parameter: str, reason: str) -> JobError:
    return JobError("invalid_job", f"{parameter}: {reason}", parameter)


def _bare_call(call: Any) -> Any:
    """Return a tool call without the keys that a client's library has added."""
    match call:
        case {"id": call_id, "function": {"name": name, "arguments": arguments}}:
            return {"id": call_id, "function": {"name": name, "arguments": arguments}}
    return call
