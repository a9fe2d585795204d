"""The body of `/v1/responses`. mlxq keeps no response, so each request has its whole history."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from mlxq.openai_format.conversation import (
    Content,
    Conversation,
    Effort,
    Function,
    Verbosity,
    content_of,
    tool_settings,
)
from mlxq.openai_format.parameters import Json, NamedSchema, Part, Setting

KEEPS_NOTHING = "mlxq keeps no responses, so send the whole conversation as input"


class InputMessage(Part, extra="ignore"):
    misplaced = {"tool_calls": "give each call as an item of the type function_call"}

    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class InputCall(Part, extra="ignore"):
    call_id: str
    name: str
    arguments: str


class InputCallOutput(Part, extra="ignore"):
    call_id: str | None = None
    name: str | None = None
    output: Content


class InputReasoning(Part, extra="ignore"):
    """Chat templates leave earlier thinking out of a prompt."""


def _kind_of(item: Any) -> Any:
    match item:
        case {"type": str(kind)}:
            return kind
        case {"role": _}:
            return "message"
    return None


InputItem = Annotated[
    Annotated[InputMessage, Tag("message")]
    | Annotated[InputCall, Tag("function_call")]
    | Annotated[InputCallOutput, Tag("function_call_output")]
    | Annotated[InputReasoning, Tag("reasoning")],
    Discriminator(
        _kind_of,
        custom_error_type="unknown_item",
        custom_error_message="its type must be message, function_call, function_call_output or "
        "reasoning, and it must be whole, since mlxq keeps no items",
    ),
]


class FunctionTool(Function):
    misplaced = Function.misplaced | {"function": "put its name and parameters beside type"}

    type: Literal["function"]
    name: Any = None  # So that a built-in tool is refused for its type alone.


class TextFormat(NamedSchema):
    misplaced = {"json_schema": "put its name and schema beside type"}

    type: Literal["text", "json_object", "json_schema"]


class TextOptions(Part):
    format: TextFormat = TextFormat(type="text")
    verbosity: Verbosity = "medium"


class ReasoningOptions(Part, extra="ignore"):
    effort: Effort | None = None


class ResponsesBody(Conversation):
    renamed = Conversation.renamed | {"max_output_tokens": "max_tokens"}
    # `max_tool_calls` counts only the built-in tools, which are refused.
    hints = Conversation.hints | {"max_tool_calls", "image", "storage_routing", "access_programs"}

    input: Annotated[
        list[InputItem],
        BeforeValidator(lambda i: [{"role": "user", "content": i}] if isinstance(i, str) else i),
    ] = []
    instructions: str | None = None
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    tools: list[FunctionTool] = []
    include: list[str] = []
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    truncation: Literal["auto", "disabled"] = "disabled"
    background: Literal[False] = False

    def prompts(self) -> list[Json]:
        wants_logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        logprobs = self.top_logprobs if wants_logprobs else None
        return [
            self._prompt(self._messages(), self.reasoning.effort, self.text.verbosity, logprobs)
        ]

    def settings(self, given: Json) -> Iterator[Setting]:
        yield from super().settings(given)
        yield from tool_settings(list(self.tools), self.tool_choice)
        if self.reasoning.effort == "none":
            yield "thinking_budget", "reasoning.effort", 0
        if self.text.format.type != "text":
            yield "json_schema", "text.format", self.text.format.described()

    def _why_not(self, name: str) -> str:
        needs_state = name in ("previous_response_id", "conversation", "prompt")
        return KEEPS_NOTHING if needs_state else super()._why_not(name)

    def _messages(self) -> list[Json]:
        messages: list[Json] = []
        if self.instructions:
            messages.append({"role": "system", "content": self.instructions})
        for item in self.input:
            match item:
                case InputMessage():
                    messages.append({"role": item.role, "content": content_of(item.content)})
                case InputCall():
                    if not messages or messages[-1]["role"] != "assistant":
                        messages.append({"role": "assistant"})
                    call = {"id": item.call_id, "function": item.model_dump(exclude={"call_id"})}
                    messages[-1].setdefault("tool_calls", []).append(call)
                case InputCallOutput():
                    said = {"content": content_of(item.output), "name": item.name}
                    messages.append({"role": "tool", "tool_call_id": item.call_id, **said})
        return messages
