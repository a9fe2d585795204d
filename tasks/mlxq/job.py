"""A job: everything that a producer can ask of one generation."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from mlxq.errors import JobError

CONSTRAINTS = ("json_schema", "regex", "choices", "grammar")

MAX_ITEMS = {"messages": 10_000, "stop": 256, "tools": 256}
MAX_STOP_LENGTH = 1000

# A length bound also makes pydantic refuse lone surrogates, which no tokenizer can take.
Text = Annotated[str, Field(min_length=0)]
Filled = Annotated[str, Field(min_length=1)]
TokenId = Annotated[int, Field(ge=0, strict=False)]  # JSON turns a dict's keys into strings.


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Function(_Strict):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
    description: Text | None = None
    parameters: dict[str, JsonValue] | None = None
    strict: bool | None = None
    """Arguments are always held to `parameters`."""


class Tool(_Strict):
    type: Literal["function"]
    function: Function


class Call(_Strict):
    name: Filled
    arguments: Text
    """A JSON object, as text."""


class ToolCall(_Strict):
    id: Text
    type: Literal["function"] = "function"
    function: Call


class Message(_Strict):
    role: Literal["system", "user", "assistant", "tool"]
    content: Text | None = None
    name: Text | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: Text | None = None

    @model_validator(mode="after")
    def _suits_its_role(self) -> Self:
        if self.tool_calls and self.role != "assistant":
            raise ValueError("only an assistant's message has tool_calls")
        if self.content is None and not self.tool_calls:
            raise ValueError("it needs content")
        if self.name is not None and self.role != "tool":
            raise ValueError("only a tool's message takes a name; put others in the content")
        return self


class Job(_Strict):
    """The keyword arguments of the task `mlxq.generate`. docs/jobs.md explains each one."""

    prompt: Text | None = None
    system: Text | None = None
    messages: Annotated[list[Message], Field(min_length=1)] | None = None
    raw: bool = False
    chat_template_kwargs: dict[str, JsonValue] = {}

    max_tokens: int = Field(default=2048, ge=1)
    thinking_budget: int | None = Field(default=None, ge=0)
    stop: list[Filled] = []

    temperature: float = Field(default=0.0, ge=0, le=100)
    top_p: float = Field(default=1.0, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)
    min_p: float = Field(default=0.0, ge=0, le=1)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = {}
    repetition_penalty: float = Field(default=1.0, ge=0.01, le=100)
    presence_penalty: float = Field(default=0.0, ge=-100, le=100)
    frequency_penalty: float = Field(default=0.0, ge=-100, le=100)
    logprobs: int | None = Field(default=None, ge=0, le=20)

    json_schema: dict[str, JsonValue] | None = None
    regex: Filled | None = None
    choices: Annotated[list[Filled], Field(min_length=1)] | None = None
    grammar: Filled | None = None
    show_schema: bool = True

    on_error: Literal["raise", "return"] = "raise"
    model: Filled | None = None
    metadata: Any = None

    confidence: bool = False
    stream: bool = False
    tools: list[Tool] = []
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        """Build a job, or raise an `invalid_job` error that names each wrong field."""
        _check_sizes(fields)
        try:
            return cls.model_validate(dict(fields))
        except ValidationError as error:
            problems = "; ".join(_describe(problem) for problem in error.errors()[:5])
            raise JobError("invalid_job", problems) from None

    def fields(self) -> dict[str, Any]:
        """As keyword arguments for the task, less the defaults."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def callable_tools(self) -> list[Function]:
        functions = [tool.function for tool in self.tools]
        if isinstance(self.tool_choice, Tool):
            return [each for each in functions if each.name == self.tool_choice.function.name]
        return [] if self.tool_choice == "none" else functions

    @property
    def is_greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1 or self.min_p == 1

    @property
    def constraint(self) -> str | None:
        """The name of the field that binds the answer, if one does."""
        return next((name for name in CONSTRAINTS if getattr(self, name) is not None), None)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {k: v for k, v in fields.items() if v is not None or k not in cls.model_fields}

    @field_validator("stop", mode="before")
    @classmethod
    def _one_stop_string(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_one_prompt(self) -> Self:
        if self.messages is None:
            if self.prompt is None:
                raise ValueError("the job needs a prompt or messages")
            if not self.prompt.strip():
                raise ValueError("prompt is empty")
        elif self.prompt is not None:
            raise ValueError("give prompt or messages, not both")
        elif not any((message.content or "").strip() for message in self.messages):
            raise ValueError("messages are all empty")
        elif self.system is not None and self.messages[0].role == "system":
            raise ValueError("give system or a system message in messages, not both")
        if self.raw and (self.messages or self.system is not None or self.chat_template_kwargs):
            raise ValueError(
                "raw uses no chat template, so it takes prompt alone: "
                "no system, messages or chat_template_kwargs"
            )
        return self

    @model_validator(mode="after")
    def _has_one_constraint(self) -> Self:
        given = [name for name in CONSTRAINTS if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"give one constraint at most, not {' and '.join(given)}")
        if given and self.stop:
            raise ValueError(f"stop cannot go with {given[0]}: it could cut a valid answer short")
        if self.confidence and self.constraint not in ("json_schema", "choices"):
            raise ValueError(
                "confidence needs json_schema or choices; for other text, use logprobs"
            )
        return self

    @model_validator(mode="after")
    def _can_call_its_tools(self) -> Self:
        if len({tool.function.name for tool in self.tools}) < len(self.tools):
            raise ValueError("tools: two have one name")
        if not self.callable_tools:
            if self.tool_choice not in ("none", "auto"):
                raise ValueError("tool_choice asks for a tool that is not in tools")
            return self
        beside = ("raw", "stop", "confidence", "regex", "choices", "grammar")
        if given := [name for name in beside if getattr(self, name)]:
            raise ValueError(f"{given[0]} cannot go with tools")
        return self


def _check_sizes(fields: Mapping[str, Any]) -> None:
    """Before validation, whose time grows with them."""
    for name, most in MAX_ITEMS.items():
        items = fields.get(name)
        if isinstance(items, list) and len(items) > most:
            raise JobError("too_large", f"{name} has {len(items):,} items; the limit is {most:,}")
    stops = fields.get("stop")
    for stop in stops if isinstance(stops, list) else [stops]:
        if isinstance(stop, str) and len(stop) > MAX_STOP_LENGTH:
            message = f"a stop string has {len(stop):,} characters; the limit is"
            raise JobError("too_large", f"{message} {MAX_STOP_LENGTH:,}")


def _describe(problem: ErrorDetails) -> str:
    """One problem, without the value: that may be a user's private text."""
    field = ".".join(str(part) for part in problem["loc"][:4])
    if problem["type"] == "extra_forbidden":
        near = difflib.get_close_matches(field, Job.model_fields, n=1)
        return f"unknown field {field!r}" + (f" (did you mean {near[0]!r}?)" if near else "")
    if problem["type"] == "recursion_depth_exceeded":
        return f"{problem['loc'][0]}: nested too deep; the limit is 250 levels"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else message
