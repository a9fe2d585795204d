"""From a job's Redis Stream and its state to the events that a reader gets."""

import zlib
from dataclasses import dataclass
from typing import Literal

from mlxq.result import Result

Entry = tuple[str, str, str]
"""Of the stream: its id, its type and its text."""

_KINDS: tuple[Literal["reasoning", "text"], ...] = ("reasoning", "text")


@dataclass(frozen=True)
class Event:
    type: Literal["reasoning", "text", "reset", "end"]
    """After `reset`, throw away what came before. `end` is always the last."""
    id: str
    """Give it as `after` to go on from here."""
    text: str = ""
    result: Result | None = None
    """With `end`, whatever the ending."""


class Follower:
    """An event's id says how much has been shown, with a checksum, and so outlives the stream."""

    def __init__(self, after: str | None = None) -> None:
        self.cursor = "0-0"
        self._after = after
        self._shown: dict[str, str] = dict.fromkeys(_KINDS, "")

    def events(self, entries: list[Entry], result: Result | None) -> list[Event]:
        """The result must have been read before the entries."""
        events = []
        for self.cursor, kind, text in entries:
            if kind == "reset":
                events += self._move_to(dict.fromkeys(_KINDS, ""), resets=True)
            elif kind in _KINDS:
                events += self._move_to({**self._shown, kind: self._shown[kind] + text})
        # It makes up for a stream that has expired, or that the job never asked for.
        if result and result.ran_to_its_end and result.model:
            events += self._move_to({"reasoning": result.reasoning or "", "text": result.text})
        if self._after is not None:
            events, self._after = self._since(self._after), None
        return events + ([Event("end", self._id(), result=result)] if result else [])

    def _move_to(self, now: dict[str, str], resets: bool = False) -> list[Event]:
        events = []
        if resets or not all(now[kind].startswith(self._shown[kind]) for kind in _KINDS):
            self._shown = dict.fromkeys(_KINDS, "")
            events.append(Event("reset", self._id()))
        for kind in _KINDS:
            if more := now[kind][len(self._shown[kind]) :]:
                self._shown[kind] = now[kind]
                events.append(Event(kind, self._id(), more))
        return events

    def _since(self, after: str) -> list[Event]:
        now = self._shown
        sizes = [int(part) if part.isdecimal() else 0 for part in f"{after[:60]}--".split("-")[:2]]
        self._shown = {kind: now[kind][:size] for kind, size in zip(_KINDS, sizes, strict=True)}
        return self._move_to(now, resets=self._id() != after)

    def _id(self) -> str:
        reasoning, text = self._shown.values()
        return f"{len(reasoning)}-{len(text)}-{zlib.crc32((reasoning + text).encode()):08x}"
