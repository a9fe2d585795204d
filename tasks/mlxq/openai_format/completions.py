"""The bodies of `/v1/chat/completions` and `/v1/completions`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mlxq.job import as_list
from mlxq.openai_format.conversation import (
    SCHEMA_KEYS,
    Content,
    Conversation,
    Effort,
    Function,
    Verbosity,
    content_of,
    tool_settings,
)
from mlxq.openai_format.parameters import (
    GenerationBody,
    Json,
    Part,
    ResponseFormat,
    Setting,
    refusal,
)


class FunctionCall(Part, extra="ignore"):
    name: Any
    arguments: Any


class ToolCall(Part, extra="ignore"):
    id: Any
    function: FunctionCall


class Tool(Part, extra="ignore"):
    misplaced = dict.fromkeys(SCHEMA_KEYS, "give the schema as function.parameters")

    type: Literal["function"]
    function: Function


class ChatMessage(Part, extra="ignore"):
    """Any other key is passed over, since clients add their own and send back a reply's."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content | None = None
    name: str | None = None
    refusal: str = ""
    tool_calls: list[ToolCall] = []
    tool_call_id: Any = None
    function_call: FunctionCall | None = None
    audio: None = None

    def for_job(self) -> Json:
        calls = list(self.tool_calls)
        if older := self.function_call:
            calls.append(ToolCall(id=older.name, function=older))
        message = {
            "role": self.role,
            "name": self.name or None,
            "tool_calls": [call.model_dump() for call in calls] or None,
            "tool_call_id": self.tool_call_id,
        }
        if self.role == "function":
            message |= {"role": "tool", "tool_call_id": self.name}
        if self.content is not None:
            message["content"] = content_of(self.content)
        elif self.role in ("assistant", "function") and not calls:
            message["content"] = self.refusal
        return message


class Choices(GenerationBody):
    """The parameters of both routes."""

    renamed = GenerationBody.renamed | dict.fromkeys(
        ("max_tokens", "max_completion_tokens"), "max_tokens"
    )

    n: int = 1
    response_format: ResponseFormat = ResponseFormat(type="text")
    reasoning_effort: Effort | None = None
    modalities: list[Literal["text"]] = []
    suffix: Literal[""] = ""

    def settings(self, given: Json) -> Iterator[Setting]:
        yield from super().settings(given)
        if self.reasoning_effort == "none":
            yield "thinking_budget", "reasoning_effort", 0
        yield from self.response_format.settings()


class ChatBody(Choices, Conversation):
    passed_on = Conversation.passed_on

    messages: Annotated[list[ChatMessage], Field(min_length=1)]
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    verbosity: Verbosity = "medium"
    tools: list[Tool] = []
    functions: list[Function] = []
    function_call: Any = "auto"
    echo: Literal[False] = False
    best_of: Literal[1] = 1

    @property
    def jobs_per_prompt(self) -> int:
        return self.n

    def prompts(self) -> list[Json]:
        if self.top_logprobs and not self.logprobs:
            raise refusal("top_logprobs", "it needs logprobs to be true")
        messages = [each.for_job() for each in self.messages]
        logprobs = self.top_logprobs if self.logprobs else None
        return [self._prompt(messages, self.reasoning_effort, self.verbosity, logprobs)]

    def settings(self, given: Json) -> Iterator[Setting]:
        yield from super().settings(given)
        if not self.functions:
            yield from tool_settings([tool.function for tool in self.tools], self.tool_choice)
        elif self.tools:
            raise refusal("functions", "give functions or tools, not both")
        else:
            yield from tool_settings(self.functions, self.function_call)
            yield "parallel_tool_calls", "functions", False


class CompletionBody(Choices):
    prompt: Annotated[list[str], Field(min_length=1), BeforeValidator(as_list)]
    logprobs: int | None = None
    echo: bool = False
    best_of: Annotated[int, Field(ge=1)] = 1

    @property
    def jobs_per_prompt(self) -> int:
        return self.n if self.n < 1 else max(self.n, self.best_of)

    def prompts(self) -> list[Json]:
        if self.echo and self.logprobs is not None:
            raise refusal("echo", "mlxq gives no logprobs for a prompt; leave one of the two out")
        is_ranked = self.best_of > self.n
        logprobs = 0 if is_ranked and self.logprobs is None else self.logprobs
        fields = {"raw": True, "max_tokens": 16, "logprobs": logprobs}
        return [{"prompt": text, **fields} for text in self.prompt]

    def settings(self, given: Json) -> Iterator[Setting]:
        if self.best_of > max(1, self.n) and given.get("stream"):
            raise refusal("best_of", "the best is known only at the end, so it cannot stream")
        yield from super().settings(given)
