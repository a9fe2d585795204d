"""Learns how a model writes tool calls, by having its chat template render some."""

import contextlib
import json
import re
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Any, Self

_NAMES, _KEYS, _VALUES = ("mlxqf", "mlxqg"), ("mlxqa", "mlxqb"), ("mlxqx", "mlxqy")
_ID, _TEXT, _DESCRIPTION = "mlxqid000", "mlxqtext", "mlxqdescription"


@dataclass(frozen=True)
class ToolFormat:
    """The text around a model's tool calls.

    An answer is `opening`, a name, `middle` and the arguments. Each further call comes after
    `between`, and `closing` ends them. The defaults are the plain form, for a model that has none
    of its own.
    """

    opening: str = '{"name": "'
    middle: str = '", "arguments": '
    between: str | None = '}\n{"name": "'
    closing: str = "}"
    tags: tuple[str, str, str] | None = None
    """If the arguments are not JSON, these are the texts before a key, before its value and after
    it.
    """
    is_native: bool = False

    @classmethod
    def of(cls, tokenizer: Any) -> Self:
        try:
            return cls._learn(tokenizer)
        except Exception:  # A template is a program, and may raise anything.
            return cls()

    @property
    def text(self) -> str:
        return " ".join(
            [self.opening, self.middle, self.between or "", self.closing, *(self.tags or ())]
        )

    @property
    def is_bare(self) -> bool:
        """Whether a call looks like any other JSON, so that it counts only at the start of an
        answer.
        """
        return self.opening.lstrip("[").startswith("{")

    @property
    def trigger(self) -> str:
        """The text after which an answer must go on as a call."""
        if self.is_bare:
            return self.opening
        word = self.opening.split()[0]
        return word[0] + word[1:].partition(word[0])[0]

    def start_of_calls(self, text: str) -> int | None:
        at = text.find(self.trigger)
        return None if at < 0 or (self.is_bare and text[:at].strip()) else at

    def before_calls(self, text: str) -> str:
        """Return the part of a growing answer that is surely no part of a call."""
        at = self.start_of_calls(text)
        if at is None:
            sizes = range(min(len(text), len(self.trigger)), -1, -1)
            at = len(text) - next(size for size in sizes if text.endswith(self.trigger[:size]))
        return text[:at].rstrip()

    def spell(self, calls: list[tuple[str, Any]]) -> str:
        """Write calls in the plain form."""
        spelled = (
            f"{name}{self.middle}{json.dumps(value, ensure_ascii=False)}" for name, value in calls
        )
        return self.opening + (self.between or "").join(spelled) + self.closing

    @classmethod
    def _learn(cls, tokenizer: Any) -> Self:
        arguments = dict(zip(_KEYS, _VALUES, strict=True))
        one = _spelled(tokenizer, _NAMES[:1], arguments)
        opening, rest = one.split(_NAMES[0])
        if (as_json := json.dumps(arguments)) in rest:
            (middle, closing), tags, end = rest.split(as_json), None, as_json
        else:
            first, assign, comma, again, last = re.split("|".join(_KEYS + _VALUES), rest)
            key = commonprefix([first[::-1], comma[::-1]])[::-1]
            after = comma.removesuffix(key)
            is_regular = key and assign == again and last.startswith(after)
            if not is_regular or not re.fullmatch(r"\s*<[^<]+", after):
                raise ValueError
            middle, closing = first.removesuffix(key), last.removeprefix(after)
            tags = key, assign, after
            end = _VALUES[1] + after
        if not opening.strip() or _ID in one:
            raise ValueError
        form = cls(opening.lstrip(), middle, None, closing.rstrip(), tags, is_native=True)
        with contextlib.suppress(Exception):  # Some templates take only one call at a time.
            two = _spelled(tokenizer, _NAMES, arguments)
            form = replace(form, between=two.split(end)[1].split(_NAMES[1])[0])
        return form


def _spelled(tokenizer: Any, names: tuple[str, ...], arguments: dict[str, str]) -> str:
    """Return what the template puts in place of an answer's text when the answer is these calls."""
    properties = {key: {"type": "string", "description": key} for key in arguments}
    parameters = {"type": "object", "properties": properties, "required": list(arguments)}
    described = {"description": _DESCRIPTION, "parameters": parameters}
    tools = [{"type": "function", "function": {"name": name, **described}} for name in _NAMES]
    calls = [
        {"id": _ID, "type": "function", "function": {"name": name, "arguments": arguments}}
        for name in names
    ]

    def render(**answer: Any) -> str:
        chat = [{"role": "user", "content": "a"}, {"role": "assistant", **answer}]
        return str(tokenizer.apply_chat_template(chat, tools=tools, tokenize=False))

    before, after = render(content=_TEXT).split(_TEXT)
    whole, before = render(content="", tool_calls=calls), before.rstrip()
    if not (_DESCRIPTION in before and whole.startswith(before) and whole.endswith(after)):
        raise ValueError
    return whole[len(before) : len(whole) - len(after)].replace(f', "id": "{_ID}"', "")
