"""From a request's body to jobs. What cannot be honoured is refused by name."""

import re
from dataclasses import dataclass
from typing import Any

from mlxq.errors import JobError
from mlxq.job import Job

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
MAX_CHOICES = 128

_SAME = (
    *("temperature", "top_p", "min_p", "seed", "logit_bias", "stop", "presence_penalty"),
    *("frequency_penalty", "repetition_penalty", "show_schema", "confidence", "stream"),
)
_SAME_IN_CHAT = ("tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs")
_SPELLINGS = {
    "max_tokens": ("max_tokens", "max_completion_tokens"),
    "thinking_budget": (
        *("thinking_budget", "thinking_token_budget"),
        *("reasoning_budget_tokens", "thinking_budget_tokens"),
    ),
}
_STRUCTURED = {"json": "json_schema", "regex": "regex", "choice": "choices", "grammar": "grammar"}
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key")
"""They ask nothing of the answer."""
_AS_IT_IS: dict[str, tuple[Any, ...]] = {
    "store": (False,),
    "echo": (False,),
    "best_of": (1,),
    "suffix": ("",),
    "modalities": (["text"],),
    "service_tier": ("auto", "default"),
}
_ECHOED = (
    "refusal",
    "annotations",
    "parsed",
    "reasoning",
    "reasoning_content",
)
"""Clients send a reply's message back whole. Earlier thinking is no part of a prompt."""


class BadRequest(JobError):
    def __init__(self, param: str | None, message: str) -> None:
        super().__init__("invalid_job", f"{param}: {message}" if param else message)
        self.param = param


@dataclass(frozen=True)
class Request:
    is_chat: bool
    model: str | None
    jobs: list[Job]
    """One for each choice."""
    per_prompt: int
    streams_usage: bool


def read_request(url: Any, body: Any) -> Request:
    if url not in (CHAT, COMPLETIONS):
        raise BadRequest("url", f"it must be {CHAT} or {COMPLETIONS}")
    if not isinstance(body, dict):
        raise BadRequest(None, "the body must be a JSON object")
    rest = {
        name: value for name, value in body.items() if value is not None and name not in _LABELS
    }
    model, count = _take(rest, "model", str), _take(rest, "n", int, 1)
    options = _take(rest, "stream_options", dict, {})
    if options.keys() - {"include_usage"}:
        raise BadRequest("stream_options", "only include_usage is supported")
    fields, spelled = _shared(rest)
    prompts = [_chat(rest)] if url == CHAT else _prompts(rest)
    for name, value in rest.items():
        if value not in _AS_IT_IS.get(name, ()):
            raise BadRequest(name, "mlxq does not support it; leave it out")
    if not 1 <= count * len(prompts) <= MAX_CHOICES:
        raise BadRequest("n", f"a request has from 1 to {MAX_CHOICES} choices")
    jobs = []
    for prompt in prompts:
        job = _parse({**prompt, **fields}, spelled)
        seeds = [None if job.seed is None else (job.seed + i) % 2**64 for i in range(count)]
        jobs += [job.model_copy(update={"seed": seed}) for seed in seeds]
    return Request(url == CHAT, model, jobs, count, bool(options.get("include_usage")))


def _take(rest: dict[str, Any], name: str, kind: type, default: Any = None) -> Any:
    if name in rest and type(rest[name]) is not kind:
        names = {str: "a string", int: "an integer", bool: "true or false", dict: "an object"}
        raise BadRequest(name, f"it must be {names.get(kind, 'an array')}")
    return rest.pop(name, default)


def _shared(rest: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The fields, and the request's own names for some of them."""
    spelled = {field: name for field, names in _SPELLINGS.items() for name in names if name in rest}
    fields = {name: rest.pop(name) for name in _SAME if name in rest}
    fields["top_k"] = 0 if (top_k := rest.pop("top_k", 0)) == -1 else top_k
    for field, names in _SPELLINGS.items():
        for name in (name for name in names if name in rest):
            value = None if (value := rest.pop(name)) == -1 and field != "max_tokens" else value
            if fields.setdefault(field, value) != value:
                raise BadRequest(name, "it differs from another spelling of the same setting")
    if rest.get("reasoning_effort") == "none" and fields.setdefault("thinking_budget", 0) == 0:
        del rest["reasoning_effort"]
    for name, value in _take(rest, "structured_outputs", dict, {}).items():
        if value is not None and name not in _STRUCTURED:
            raise BadRequest(f"structured_outputs.{name}", f"it takes {', '.join(_STRUCTURED)}")
        if value is not None:
            fields[_STRUCTURED[name]] = value
            spelled[_STRUCTURED[name]] = f"structured_outputs.{name}"
    if (
        schema := _response_schema(_take(rest, "response_format", dict, {"type": "text"}))
    ) is not None:
        if "json_schema" in fields:
            raise BadRequest("response_format", "give it or structured_outputs, not both")
        fields["json_schema"], spelled["json_schema"] = schema, "response_format"
    return fields, spelled


def _response_schema(form: dict[str, Any]) -> Any:
    match form:
        case {"type": "text", **more} if not more:
            return None
        case {"type": "json_object", **more} if not more:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema), **more}, **others} if (
            not others and more.keys() <= {"name", "description", "strict"}
        ):
            return (
                {"description": more["description"]} if more.get("description") else {}
            ) | schema
    raise BadRequest(
        "response_format", "its type is text, json_object, or json_schema with json_schema.schema"
    )


def _chat(rest: dict[str, Any]) -> dict[str, Any]:
    if not (messages := _take(rest, "messages", list)):
        raise BadRequest("messages", "give at least one")
    fields = {name: rest.pop(name) for name in _SAME_IN_CHAT if name in rest}
    alternatives = _take(rest, "top_logprobs", int, 0)
    if not 0 <= alternatives <= 20:
        raise BadRequest("top_logprobs", "it must be from 0 to 20")
    if _take(rest, "logprobs", bool):
        fields["logprobs"] = alternatives
    elif alternatives:
        raise BadRequest("top_logprobs", "it needs logprobs to be true")
    return {**fields, "messages": [_message(message, i) for i, message in enumerate(messages)]}


def _message(message: Any, index: int) -> Any:
    if not isinstance(message, dict):
        return message
    message = {k: v for k, v in message.items() if v is not None and k not in _ECHOED}
    if message.get("role") == "developer":
        message["role"] = "system"
    if isinstance(parts := message.get("content"), list):
        texts = [p.get("text") for p in parts if isinstance(p, dict) and p.get("type") == "text"]
        if len(texts) < len(parts) or not all(isinstance(text, str) for text in texts):
            raise BadRequest(
                f"messages.{index}.content", "only parts of the type text are supported"
            )
        message["content"] = "\n".join(map(str, texts))
    if isinstance(calls := message.get("tool_calls"), list):
        message["tool_calls"] = [_call(call) for call in calls]
    return message


def _call(call: Any) -> Any:
    """Less what a client's library has added."""
    match call:
        case {"id": call_id, "function": {"name": name, "arguments": arguments}}:
            return {"id": call_id, "function": {"name": name, "arguments": arguments}}
    return call


def _prompts(rest: dict[str, Any]) -> list[dict[str, Any]]:
    given = rest.pop("prompt", None)
    prompts = given if isinstance(given, list) else [given]
    if not prompts or not all(isinstance(prompt, str) for prompt in prompts):
        raise BadRequest("prompt", "it must be a string or an array of strings")
    fields = {"raw": True, "max_tokens": 16, "logprobs": _take(rest, "logprobs", int)}
    return [{"prompt": prompt, **fields} for prompt in prompts]


def _parse(fields: dict[str, Any], spelled: dict[str, str]) -> Job:
    """An error names a field as the request `spelled` it."""
    try:
        return Job.parse({**fields, "on_error": "return"})
    except JobError as error:
        if error.code != "invalid_job":
            raise
        field = next((w for w in re.findall(r"\w+", error.message) if w in fields), "")
        param = spelled.get(field, field)
        refusal = BadRequest(None, error.message.replace(field, param, 1))
        refusal.param = param or None
        raise refusal from None
