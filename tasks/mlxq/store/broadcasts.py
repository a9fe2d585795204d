"""Sends Celery's commands to the workers, and gives up if Redis goes away."""

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from celery.app.control import Control
from kombu.pidbox import Mailbox

_RETRY_POLICY = {"max_retries": 3, "interval_start": 0, "interval_step": 0.2, "interval_max": 1}
"""Celery sends a task with the same by default."""


class _BoundedMailbox(Mailbox):  # type: ignore[misc]
    @contextlib.contextmanager
    def producer_or_acquire(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with super().producer_or_acquire(*args, **kwargs) as producer:
            publish = functools.partial(producer.publish, retry_policy=_RETRY_POLICY)
            yield SimpleNamespace(publish=publish)


class BoundedControl(Control):  # type: ignore[misc]
    """Celery's own `app.control` tries a command again for as long as Redis is away."""

    Mailbox = _BoundedMailbox
