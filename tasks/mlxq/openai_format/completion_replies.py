"""The replies of `/v1/chat/completions` and `/v1/completions`."""

import itertools
import re
import statistics
import time
from typing import Any, Generic, TypeVar

from mlxq.openai_format.completions import ChatBody, CompletionBody
from mlxq.openai_format.errors import ApiError
from mlxq.openai_format.parameters import Json
from mlxq.result import Alternative, Result, TokenLogprob

B = TypeVar("B", ChatBody, CompletionBody)


class _Choices(Generic[B]):
    whole_kind = chunk_kind = "text_completion"

    def __init__(self, body: B, model: str, reply_id: str) -> None:
        self._body: B = body
        self._common = {"id": reply_id, "created": int(time.time()), "model": model}

    def ending(self, results: list[Result]) -> list[Json | str]:
        usage = {**self._chunk(0), "choices": [], "usage": self._usage(results)}
        return [usage, "[DONE]"] if self._body.stream_options.include_usage else ["[DONE]"]

    def failure(self, error: ApiError) -> list[Json]:
        return [{"error": error.error}]

    def _whole(self, choices: list[Json], results: list[Result]) -> Json:
        numbered = [{"index": index, **choice} for index, choice in enumerate(choices)]
        usage = self._usage(results)
        return {**self._common, "object": self.whole_kind, "choices": numbered, "usage": usage}

    def _chunk(self, index: int, **said: Any) -> Json:
        choice = {"index": index, "logprobs": None, "finish_reason": None, **said}
        return {**self._common, "object": self.chunk_kind, "choices": [choice]}

    def _usage(self, results: list[Result]) -> Json:
        prompts = [result.usage for result in results[:: self._body.jobs_per_prompt]]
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


class ChatReply(_Choices[ChatBody]):
    whole_kind, chunk_kind = "chat.completion", "chat.completion.chunk"

    def whole(self, results: list[Result]) -> Json:
        choices = [{"message": self._message(each), **self._finish(each)} for each in results]
        return self._whole(choices, results)

    def opening(self) -> list[Json]:
        delta = {"role": "assistant", "content": ""}
        return [self._chunk(index, delta=delta) for index in range(self._body.n)]

    def more(self, index: int, kind: str, text: str) -> list[Json]:
        key = "content" if kind == "text" else "reasoning_content"
        return [self._chunk(index, delta={key: text})]

    def closing(self, index: int, result: Result) -> list[Json]:
        deltas = [
            {"function_call": call["function"]}
            if self._body.functions
            else {"tool_calls": [{"index": number, **call}]}
            for number, call in enumerate(result.tool_calls)
        ]
        chunks = [self._chunk(index, delta=delta) for delta in deltas]
        # OpenAI's helper for streams drops a choice's other keys, but keeps those of its delta.
        marks = {"printed": evidence_of(result)["printed"]} if result.ambiguous else {}
        return [*chunks, self._chunk(index, delta=marks, **self._finish(result))]

    def _message(self, result: Result) -> Json:
        content = None if result.tool_calls and not result.text else result.text
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if result.reasoning is not None:
            message["reasoning_content"] = result.reasoning
        if result.tool_calls and self._body.functions:
            message["function_call"] = result.tool_calls[0]["function"]
        elif result.tool_calls:
            message["tool_calls"] = result.tool_calls
        return message

    def _finish(self, result: Result) -> Json:
        is_older_call = result.tool_calls and self._body.functions
        reason = "function_call" if is_older_call else result.finish_reason
        logprobs = None
        if result.logprobs is not None:
            logprobs = {"content": spelled_logprobs(result.logprobs), "refusal": None}
        return {"finish_reason": reason, "logprobs": logprobs, **evidence_of(result)}


class CompletionReply(_Choices[CompletionBody]):
    def whole(self, results: list[Result]) -> Json:
        body, each, choices = self._body, self._body.jobs_per_prompt, []
        for number, prompt in enumerate(body.prompt):
            candidates = results[number * each : (number + 1) * each]
            if each > body.n:
                candidates = sorted(candidates, key=_mean_logprob, reverse=True)[: body.n]
            echo = prompt if body.echo else ""
            choices += [{"text": echo + one.text, **self._finish(one)} for one in candidates]
        return self._whole(choices, results)

    def opening(self) -> list[Json]:
        prompts = (prompt for prompt in self._body.prompt for _ in range(self._body.n))
        return [self._chunk(i, text=prompt) for i, prompt in enumerate(prompts) if self._body.echo]

    def more(self, index: int, kind: str, text: str) -> list[Json]:
        return [self._chunk(index, text=text if kind == "text" else "")]

    def closing(self, index: int, result: Result) -> list[Json]:
        return [self._chunk(index, text="", **self._finish(result))]

    def _finish(self, result: Result) -> Json:
        logprobs, entries = None, result.logprobs or []
        if self._body.logprobs is not None:
            ends = itertools.accumulate(len(entry.token) for entry in entries)
            logprobs = {
                "tokens": [entry.token for entry in entries],
                "token_logprobs": [entry.logprob for entry in entries],
                "top_logprobs": [{top.token: top.logprob for top in e.top} for e in entries],
                "text_offset": [0, *ends][:-1],
            }
        return {"finish_reason": result.finish_reason, "logprobs": logprobs, **evidence_of(result)}


def evidence_of(result: Result) -> Json:
    """Return mlxq's own keys of a reply, for a request that has asked for them."""
    own = result.model_dump(include={"confidence", "citations", "printed"})
    return {name: value for name, value in own.items() if value}


def spelled_logprobs(entries: list[TokenLogprob]) -> list[Json]:
    return [{**_token(e), "top_logprobs": [_token(top) for top in e.top]} for e in entries]


def _token(entry: Alternative) -> Json:
    """Return a token's entry. A result spells as an escape each byte that is no whole character."""
    raw = re.sub(rb"\\x([89a-f][0-9a-f])", lambda m: bytes([int(m[1], 16)]), entry.token.encode())
    return {"token": entry.token, "logprob": entry.logprob, "bytes": list(raw)}


def _mean_logprob(result: Result) -> float:
    """An answer with no token has no logprob, and ranks last."""
    logprobs = [entry.logprob for entry in result.logprobs or ()]
    return statistics.fmean(logprobs) if logprobs else -float("inf")
