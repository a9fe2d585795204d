"""Extends `kombu.transport.redis`: it takes no message, and can hold back those that it sends.

kombu pops a message and records it afterwards, which loses it in a crash, and ties it to one
connection. So `Leases` takes the jobs, and kombu carries only control commands and events.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from kombu.transport import redis as stock
from kombu.utils.json import dumps


@dataclass
class Outbox:
    """A job's follow-ups. They are pushed by the script that acks the job, and so exactly once."""

    delivery: str
    messages: list[tuple[str, str]] = field(default_factory=list)
    clean_ups: dict[str, Callable[[], object]] = field(default_factory=dict)
    """For each chord that this job completes, what to do once the messages have gone."""


current_outbox: ContextVar[Outbox | None] = ContextVar("outbox", default=None)


@contextlib.contextmanager
def collecting(outbox: Outbox) -> Iterator[Outbox]:
    """Within the block, put the tasks that this thread sends into the outbox."""
    token = current_outbox.set(outbox)
    try:
        yield outbox
    finally:
        current_outbox.reset(token)


class Channel(stock.Channel):  # type: ignore[misc]
    @property
    def active_queues(self) -> list[str]:
        return []

    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:
        outbox = current_outbox.get()
        if outbox is None:
            super()._put(queue, message, **kwargs)
        else:
            name = self._q_for_pri(queue, self._get_message_priority(message))
            outbox.messages.append((self.global_keyprefix + name, dumps(message)))


class Transport(stock.Transport):  # type: ignore[misc]
    Channel = Channel
