"""Builds the reply to a request from its jobs' results, either whole or as a stream."""

import uuid
from typing import Protocol

from mlxq.openai_format.completion_replies import ChatReply, CompletionReply
from mlxq.openai_format.completions import ChatBody, CompletionBody
from mlxq.openai_format.embeddings import EmbeddingsBody
from mlxq.openai_format.errors import ApiError
from mlxq.openai_format.parameters import Json
from mlxq.openai_format.requests import Request
from mlxq.openai_format.response_replies import ResponseReply
from mlxq.result import Result


class Reply(Protocol):
    """Each method but `whole` returns the data of a stream's next events."""

    def whole(self, results: list[Result]) -> Json: ...

    def opening(self) -> list[Json]: ...

    def more(self, index: int, kind: str, text: str) -> list[Json]:
        """`index` is the job's, and `kind` is `text` or `reasoning`."""

    def closing(self, index: int, result: Result) -> list[Json]: ...

    def ending(self, results: list[Result]) -> list[Json | str]: ...

    def failure(self, error: ApiError) -> list[Json]: ...


def whole_reply(
    request: Request, results: list[Result], model: str, token: str | None = None
) -> Json:
    if isinstance(request.body, EmbeddingsBody):
        return request.body.reply(results[0], model)
    reply = reply_to(request, model, token).whole(results)
    return reply | ({"system_fingerprint": results[0].fingerprint} if "choices" in reply else {})


def reply_id(request: Request, token: str) -> str:
    """A reply with embeddings shows none, so only the log has it."""
    starts = {ChatBody: "chatcmpl-", CompletionBody: "cmpl-", EmbeddingsBody: "embd-"}
    return starts.get(type(request.body), "resp_") + token


def reply_to(request: Request, model: str, token: str | None = None) -> Reply:
    """The reply's id is made from `token`, if there is one."""
    token = token or uuid.uuid4().hex
    match request.body:
        case ChatBody() as body:
            return ChatReply(body, model, reply_id(request, token))
        case CompletionBody() as body:
            return CompletionReply(body, model, reply_id(request, token))
    return ResponseReply(request, model, token)
