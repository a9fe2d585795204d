"""Turns a job into messages for a chat template, which tell the model its tools and schema."""

import hashlib
import itertools
import json
import secrets
from collections.abc import Iterable
from typing import Any, cast

from mlxq.errors import JobError
from mlxq.job import Job
from mlxq.messages import Message, TextPart
from mlxq_worker.engine.prompt.tool_format import ToolFormat

Chat = list[dict[str, Any]]

IMAGE = secrets.token_hex(8)
"""This marks an image's place in a message's text, until the template gets the message."""


def chat_of(job: Job, form: ToolFormat) -> tuple[str | None, Chat]:
    """Return the system message and the other messages."""
    messages = _as_text(job.conversation)
    # Some templates refuse a second system message, such as OpenAI's developer message becomes.
    leading = [m.text for m in itertools.takewhile(lambda m: m.role == "system", messages)]
    system, messages = "\n\n".join(leading) if leading else job.system, messages[len(leading) :]
    for shown in (None if form.is_native else _shown_tools(job, form), _shown_constraint(job)):
        if shown:
            system = f"{system}\n\n{shown}" if system else shown
    names = {call.id: call.function.name for m in messages for call in m.tool_calls or ()}
    chat: Chat = []
    for message in messages:
        name = message.name or names.get(message.tool_call_id or "", "the tool")
        entry = _native(message, name) if form.is_native else _plain(message, name, form)
        if message.role == "tool" and chat and entry["role"] == chat[-1]["role"] == "user":
            # Some templates demand that the roles alternate.
            chat[-1]["content"] += f"\n\n{entry['content']}"
        else:
            chat.append(entry)
    return system, chat


def described(job: Job) -> list[dict[str, Any]]:
    blank = {"description": "", "parameters": {"type": "object", "properties": {}}}
    return [
        {"name": each.name, **blank, **each.model_dump(exclude={"strict"}, exclude_none=True)}
        for each in job.callable_tools
    ]


def in_parts(chat: Chat, always: bool) -> Chat:
    """Give each message that has images, or else every message, its content as a list of parts."""

    def parts(text: str) -> list[dict[str, str]]:
        texts = ([{"type": "text", "text": piece}] if piece else [] for piece in text.split(IMAGE))
        return [part for each in texts for part in (*each, {"type": "image"})][:-1]

    return [
        {**entry, "content": parts(entry["content"]) or [{"type": "text", "text": ""}]}
        if always or IMAGE in entry["content"]
        else entry
        for entry in chat
    ]


def _as_text(messages: list[Message]) -> list[Message]:
    """Make each content one string, after its speaker's name, for which templates have no place.

    A lone assistant's name is left out, or the model would begin its own answer with it.
    """
    assistants = {each.name for each in messages if each.role == "assistant"} - {None}
    roles = ("system", "user", "assistant") if len(assistants) > 1 else ("system", "user")

    def text_of(message: Message) -> str:
        assert not message.files, "a file must be converted before its job reaches the engine"
        pieces = (part.text if isinstance(part, TextPart) else IMAGE for part in message.parts)
        text = _joined(pieces)
        return (
            f"{message.name}: {text}" if message.name and text and message.role in roles else text
        )

    return [each.model_copy(update={"content": text_of(each)}) for each in messages]


def _joined(pieces: Iterable[str]) -> str:
    """A line break goes between two texts, and nothing beside an image."""
    runs = itertools.groupby(pieces, key=lambda piece: piece == IMAGE)
    return "".join(("" if is_image else "\n").join(run) for is_image, run in runs)


def _native(message: Message, name: str) -> dict[str, Any]:
    entry: dict[str, Any] = {"role": message.role, "content": message.content or ""}
    if message.role == "tool":
        entry |= {"name": name, "tool_call_id": _short(message.tool_call_id or "")}
    if message.tool_calls:
        entry["tool_calls"] = [
            {"id": _short(call.id), "type": "function", "function": {"name": n, "arguments": a}}
            for call, (n, a) in zip(message.tool_calls, _calls(message), strict=True)
        ]
    return entry


def _plain(message: Message, name: str, form: ToolFormat) -> dict[str, Any]:
    if message.role == "tool":
        return {"role": "user", "content": f"The result of {name}: {message.content}"}
    parts = [message.text, message.tool_calls and form.spell(_calls(message))]
    return {"role": message.role, "content": "\n".join(part for part in parts if part)}


def _calls(message: Message) -> list[tuple[str, Any]]:
    functions = [call.function for call in message.tool_calls or ()]
    try:
        return [(each.name, json.loads(each.arguments or "{}")) for each in functions]
    except (ValueError, RecursionError):
        problem = "messages: the arguments of a tool call are not JSON"
        raise JobError("invalid_job", problem, "messages") from None


def _short(call_id: str) -> str:
    """Shorten a call's id, since Mistral's templates take only nine letters and digits."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _shown_tools(job: Job, form: ToolFormat) -> str | None:
    if not job.callable_tools:
        return None
    tools = "\n".join(json.dumps(each, ensure_ascii=False) for each in described(job))
    example = form.spell([("its name", {"a parameter": "its value"})])
    return f"You can call these tools:\n{tools}\nTo call one, answer with nothing but {example}"


def _shown_constraint(job: Job) -> str | None:
    if not job.show_schema:
        return None
    if job.json_schema is not None:
        schema = json.dumps(job.json_schema, ensure_ascii=False)
        shown = f"Answer with JSON that follows this schema:\n{schema}"
        # Shown a schema alone, a small model makes values up. See docs/reference/schemas.md.
        if blank := _blank_fields(job.json_schema):
            example = json.dumps(blank, ensure_ascii=False)
            is_whole = len(blank) == len(cast(dict[str, Any], job.json_schema["properties"]))
            lead = "Fields that are not known are null"
            lead = "If nothing is known, the answer is" if is_whole else lead
            shown += f"\n{lead}:\n{example}"
        return shown
    if job.choices is not None:
        return "Answer with exactly one of these:\n" + "\n".join(job.choices)
    return None


def _blank_fields(schema: dict[str, Any]) -> dict[str, None]:
    def takes_null(rule: Any) -> bool:
        match rule:
            case {"type": "null"}:
                return True
            case {"enum": list(values)} | {"type": list(values)}:
                return (None if "enum" in rule else "null") in values
            case {"anyOf": list(ways)} | {"oneOf": list(ways)}:
                return any(map(takes_null, ways))
        return False

    fields = schema.get("properties")
    declared = fields.items() if isinstance(fields, dict) else ()
    return {key: None for key, rule in declared if takes_null(rule)}
