"""Builds a reply's body from results, either whole or in chunks."""

import itertools
import re
import time
import uuid
from typing import Any

from mlxq.openai_format.requests import Request
from mlxq.result import Alternative, Result

Json = dict[str, Any]


class Reply:
    def __init__(self, request: Request, model: str) -> None:
        self._request = request
        self._is_chat = request.is_chat
        self._common = {
            "id": f"{'chatcmpl' if request.is_chat else 'cmpl'}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, results: list[Result]) -> Json:
        choices = []
        for index, result in enumerate(results):
            content = None if result.tool_calls and not result.text else result.text
            message = {"role": "assistant", "content": content, "refusal": None}
            if result.reasoning is not None:
                message["reasoning_content"] = result.reasoning
            calls = {"tool_calls": result.tool_calls} if result.tool_calls else {}
            said = {"message": message | calls} if self._is_chat else {"text": result.text}
            choices.append({"index": index, **said, **self._ending(result)})
        kind = "chat.completion" if self._is_chat else "text_completion"
        return {**self._common, "object": kind, "choices": choices, "usage": self._usage(results)}

    def opening(self, index: int) -> Json:
        return self._chunk(index, {"role": "assistant", "content": ""})

    def more(self, index: int, kind: str, text: str) -> Json:
        return self._chunk(index, {"content" if kind == "text" else "reasoning_content": text})

    def closing(self, index: int, result: Result) -> list[Json]:
        calls = [{"index": i, **call} for i, call in enumerate(result.tool_calls)]
        chunks = [self._chunk(index, {"tool_calls": [call]}) for call in calls]
        return [*chunks, self._chunk(index, {}, **self._ending(result))]

    def usage_chunk(self, results: list[Result]) -> Json:
        return {**self._chunk(0, {}), "choices": [], "usage": self._usage(results)}

    def _chunk(self, index: int, delta: Json, **ending: Any) -> Json:
        said = {"delta": delta} if self._is_chat else {"text": delta.get("content", "")}
        choice = {"index": index, **said, "logprobs": None, "finish_reason": None, **ending}
        kind = "chat.completion.chunk" if self._is_chat else "text_completion"
        return {**self._common, "object": kind, "choices": [choice]}

    def _ending(self, result: Result) -> Json:
        ending = {"finish_reason": result.finish_reason, "logprobs": self._logprobs(result)}
        own = result.model_dump(include={"confidence", "citations", "printed"})
        return ending | {name: value for name, value in own.items() if value}

    def _logprobs(self, result: Result) -> Json | None:
        if (entries := result.logprobs) is None:
            return None
        if self._is_chat:
            content = [
                {**_token(e), "top_logprobs": [_token(top) for top in e.top]} for e in entries
            ]
            return {"content": content, "refusal": None}
        return {
            "tokens": [entry.token for entry in entries],
            "token_logprobs": [entry.logprob for entry in entries],
            "top_logprobs": [{top.token: top.logprob for top in entry.top} for entry in entries],
            "text_offset": [0, *itertools.accumulate(len(entry.token) for entry in entries)][:-1],
        }

    def _usage(self, results: list[Result]) -> Json:
        prompts = [result.usage for result in results[:: self._request.per_prompt]]
        prompt = sum(usage.prompt_tokens for usage in prompts)
        completion = sum(result.usage.completion_tokens for result in results)
        reasoning = sum(result.usage.reasoning_tokens for result in results)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": sum(u.cached_tokens for u in prompts)},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }


def _token(entry: Alternative) -> Json:
    """Return a token's entry. A result spells as an escape each byte that is no whole character."""
    raw = re.sub(rb"\\x([89a-f][0-9a-f])", lambda m: bytes([int(m[1], 16)]), entry.token.encode())
    return {"token": entry.token, "logprob": entry.logprob, "bytes": list(raw)}
