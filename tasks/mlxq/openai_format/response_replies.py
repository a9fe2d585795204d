"""The reply of `/v1/responses`: a list of items, or the events that build it up."""

import itertools
import time
from typing import Any

from mlxq.openai_format.completion_replies import evidence_of, spelled_logprobs
from mlxq.openai_format.errors import ApiError
from mlxq.openai_format.parameters import Json
from mlxq.openai_format.requests import Request
from mlxq.result import Result

_ECHOED = ("instructions", "max_output_tokens", "metadata", "top_logprobs", "user")
_EVENTS = {"reasoning": "reasoning_text", "text": "output_text"}


class ResponseReply:
    """The items are the reasoning, the message and the calls, in that order."""

    def __init__(self, request: Request, model: str, token: str) -> None:
        (job,), given = request.jobs, request.given
        self._token = token
        self._numbers = itertools.count()
        self._streamed: dict[str, str] = {}  # The text so far of each kind whose item has opened.
        self._response = {
            "id": f"resp_{token}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "output": [],
            **dict.fromkeys(("error", "incomplete_details", "usage", "previous_response_id")),
            **{name: given.get(name) for name in _ECHOED},
            **job.model_dump(include={"temperature", "top_p", "parallel_tool_calls"}),
            "tools": given.get("tools") or [],
            "tool_choice": given.get("tool_choice") or "auto",
            "text": {"format": {"type": "text"}, **(given.get("text") or {})},
            "reasoning": {"effort": (given.get("reasoning") or {}).get("effort"), "summary": None},
            "truncation": "disabled",
            "store": False,
        }

    def whole(self, results: list[Result]) -> Json:
        (result,) = results
        usage, is_cut = result.usage, result.finish_reason == "length"
        return {
            **self._response,
            "status": _status(result),
            "completed_at": None if is_cut else int(time.time()),
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [
                *(self._finished_item(kind, result) for kind in self._kinds(result)),
                *map(_call_item, result.tool_calls),
            ],
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            },
            **evidence_of(result),
        }

    def opening(self) -> list[Json]:
        return [self._event(kind, response=self._response) for kind in ("created", "in_progress")]

    def more(self, index: int, kind: str, text: str) -> list[Json]:
        events = self._open(kind)
        self._streamed[kind] += text
        delta = {"delta": text, **({"logprobs": []} if kind == "text" else {})}
        return [*events, self._event(f"{_EVENTS[kind]}.delta", **self._place(kind), **delta)]

    def closing(self, index: int, result: Result) -> list[Json]:
        events = [event for kind in self._kinds(result) for event in self._open(kind)]
        if last := next(reversed(self._streamed), None):
            events += self._close(last, self._finished_item(last, result))
        for place, call in enumerate(map(_call_item, result.tool_calls), len(self._streamed)):
            begun = call | {"arguments": "", "status": "in_progress"}
            at, arguments = {"item_id": call["id"], "output_index": place}, call["arguments"]
            events += [
                self._event("output_item.added", output_index=place, item=begun),
                self._event("function_call_arguments.delta", **at, delta=arguments),
                self._event(
                    "function_call_arguments.done", **at, name=call["name"], arguments=arguments
                ),
                self._event("output_item.done", output_index=place, item=call),
            ]
        return events

    def ending(self, results: list[Result]) -> list[Json | str]:
        response = self.whole(results)
        return [self._event(response["status"], response=response)]

    def failure(self, error: ApiError) -> list[Json]:
        """The spec has the error's keys in the event, and clients raise only if it has `error`."""
        told = self._event("error", **error.error | {"type": "error"}, error=error.error)
        cause = {"code": "server_error", "message": str(error)}
        failed = self._response | {"status": "failed", "error": cause}
        return [told, self._event("failed", response=failed)]

    def _kinds(self, result: Result) -> list[str]:
        """Return the kinds of text that have an item, with those that were streamed first."""
        has = {"reasoning": result.reasoning, "text": result.text or not result.tool_calls}
        return list(self._streamed | {kind: "" for kind in has if has[kind]})

    def _finished_item(self, kind: str, result: Result) -> Json:
        if kind == "reasoning":
            return self._item(kind, "completed", [_part(kind, result.reasoning or "")])
        part = _part(kind, result.text) | {"logprobs": spelled_logprobs(result.logprobs or [])}
        return self._item(kind, _status(result), [part])

    def _item(self, kind: str, status: str, content: list[Json]) -> Json:
        if kind == "reasoning":
            own = {"id": f"rs_{self._token}", "type": "reasoning", "summary": []}
        else:
            own = {"id": f"msg_{self._token}", "type": "message", "role": "assistant"}
        return {**own, "status": status, "content": content}

    def _open(self, kind: str) -> list[Json]:
        if kind in self._streamed:
            return []
        events = []
        for earlier, text in self._streamed.items():
            events += self._close(earlier, self._item(earlier, "completed", [_part(earlier, text)]))
        self._streamed[kind] = ""
        place, item = self._place(kind), self._item(kind, "in_progress", [])
        return [
            *events,
            self._event("output_item.added", output_index=place["output_index"], item=item),
            self._event("content_part.added", **place, part=_part(kind, "")),
        ]

    def _close(self, kind: str, item: Json) -> list[Json]:
        place, (part,) = self._place(kind), item["content"]
        said = {name: part[name] for name in ("text", "logprobs") if name in part}
        return [
            self._event(f"{_EVENTS[kind]}.done", **place, **said),
            self._event("content_part.done", **place, part=part),
            self._event("output_item.done", output_index=place["output_index"], item=item),
        ]

    def _place(self, kind: str) -> Json:
        item_id, index = self._item(kind, "", [])["id"], list(self._streamed).index(kind)
        return {"item_id": item_id, "output_index": index, "content_index": 0}

    def _event(self, kind: str, /, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _status(result: Result) -> str:
    return "incomplete" if result.finish_reason == "length" else "completed"


def _part(kind: str, text: str) -> Json:
    own: Json = {"annotations": [], "logprobs": []} if kind == "text" else {}
    return {"type": _EVENTS[kind], "text": text, **own}


def _call_item(call: Json) -> Json:
    ids = {"id": f"fc_{call['id'].removeprefix('call_')}", "call_id": call["id"]}
    return {**ids, "type": "function_call", "status": "completed", **call["function"]}
