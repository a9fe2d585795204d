"""Replaces commands of `celery.worker.control`. Every kind of revoke becomes a stop and a key."""

import contextlib
from collections.abc import Callable
from typing import Any

from celery.utils.functional import maybe_list
from celery.worker.control import control_command, inspect_command, nok, ok
from redis import RedisError

from mlxq_worker.consumer.holdings import Holdings


class Commands:
    def __init__(self, holdings: Holdings, queues: list[str], drain: Callable[[], None]) -> None:
        self._holdings = holdings
        self._queues = queues
        self._drain = drain

    def install(self) -> None:
        control_command(variadic="task_id")(self.revoke)
        control_command(variadic="task_id", args=[("signal", str)])(self.terminate)
        control_command(variadic="headers")(self.revoke_by_stamped_headers)
        control_command(args=[("queue", str)])(self.add_consumer)
        control_command()(self.shutdown)
        for name in ("pool_grow", "pool_shrink", "pool_restart", "autoscale"):
            control_command(name=name)(self.resize)
        inspect_command(alias="dump_active")(self.active)
        inspect_command(alias="dump_reserved")(self.reserved)

    def revoke(self, state: Any, task_id: str | list[str], **_: Any) -> Any:
        """Stop jobs by id, wherever they are."""
        job_ids = [str(job_id) for job_id in maybe_list(task_id) or [] if job_id]
        self._revoke(job_ids)
        return ok(f"{len(job_ids)} job(s) flagged as revoked")

    def terminate(self, state: Any, signal: str, task_id: str | list[str], **_: Any) -> Any:
        """The same as revoke: no signal is sent, and the model stays loaded."""
        return self.revoke(state, task_id)

    def revoke_by_stamped_headers(
        self, state: Any, headers: dict[str, Any] | list[str], **_: Any
    ) -> Any:
        """Stop the jobs that carry any of these stamps, wherever they are."""
        if isinstance(headers, list):  # From the command line, as key=value.
            pairs, headers = [pair.partition("=") for pair in headers], {}
            for header, _equals, value in pairs:
                headers.setdefault(header, []).append(value)
        self._revoke([], headers)
        return ok(f"headers {headers} flagged as revoked")

    def add_consumer(self, state: Any, queue: str, **_: Any) -> Any:
        """Resume one of our queues. For any other, the broadcast is meant for the app's workers."""
        if queue not in self._queues:
            return nok(
                f"an mlxq worker reads only its own queues; it would lose those on {queue!r}"
            )
        state.consumer.call_soon(state.consumer.add_task_queue, queue)
        return ok(f"add consumer {queue}")

    def shutdown(self, state: Any, **_: Any) -> Any:
        """The same as SIGTERM."""
        self._drain()
        return ok("draining")

    def resize(self, state: Any, **_: Any) -> Any:
        """Refuse."""
        return nok("an mlxq worker has one batch and no pool; restart it with another --max-batch")

    def active(self, state: Any, safe: bool = False, **_: Any) -> list[dict[str, Any]]:
        """The jobs that this worker holds. Celery's own reads a set that threads are changing."""
        return [attempt.info(safe) for attempt in self._holdings.attempts()]

    def reserved(self, state: Any, **_: Any) -> list[dict[str, Any]]:
        """None: a job is active from the moment that it is taken."""
        return []

    def _revoke(self, job_ids: list[str], stamps: dict[str, Any] | None = None) -> None:
        self._holdings.revoke(job_ids, stamps)
        with contextlib.suppress(RedisError):  # The next look for revokes stores it.
            self._holdings.store_revokes()
