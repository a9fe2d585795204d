"""The control commands that replace those of `celery.worker.control`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from celery.utils.functional import maybe_list
from celery.worker.control import control_command, inspect_command, nok, ok

from mlxq.celery_internals.calls import stamps_in
from mlxq.names import main_queue


class Refusal(Exception):
    """A command has no effect. The message says why."""


class Limits(Protocol):
    """Each method that changes something returns what now holds, or raises `Refusal`."""

    def queues(self) -> list[str]: ...
    def add_consumer(self, queue: str) -> str: ...
    def cancel_consumer(self, queue: str) -> str: ...
    def rate_limit(self, task: str, given: Any) -> str: ...
    def time_limit(self, task: str, soft: Any, hard: Any) -> str: ...


@dataclass
class Commands:
    limits: Limits
    on_revoke: Callable[[list[str], dict[str, Any] | None], None]
    """Called with the ids and the stamps of each kind of revoke."""
    on_shutdown: Callable[[], None]
    list_active: Callable[[bool], list[dict[str, Any]]]

    def install(self) -> None:
        control_command(variadic="task_id")(self.revoke)
        control_command(variadic="task_id", args=[("signal", str)])(self.terminate)
        control_command(variadic="headers")(self.revoke_by_stamped_headers)
        control_command(args=[("queue", str)])(self.add_consumer)
        control_command(args=[("queue", str)])(self.cancel_consumer)
        control_command(args=[("task_name", str), ("rate_limit", str)])(self.rate_limit)
        times = [("task_name", str), ("soft", float), ("hard", float)]
        control_command(args=times)(self.time_limit)
        inspect_command()(self.active_queues)
        control_command()(self.shutdown)
        for name in ("pool_grow", "pool_shrink", "pool_restart", "autoscale"):
            control_command(name=name)(self.resize)
        inspect_command(alias="dump_active")(self.active)
        inspect_command(alias="dump_reserved")(self.reserved)

    def revoke(self, state: Any, task_id: str | list[str], **_: Any) -> Any:
        """Stop jobs by id, wherever they are."""
        job_ids = [str(job_id) for job_id in maybe_list(task_id) or [] if job_id]
        self.on_revoke(job_ids, None)
        return ok(f"{len(job_ids)} job(s) flagged as revoked")

    def terminate(self, state: Any, signal: str, task_id: str | list[str], **_: Any) -> Any:
        """Revoke jobs by id. No signal is sent, and the model stays loaded."""
        return self.revoke(state, task_id)

    def revoke_by_stamped_headers(
        self, state: Any, headers: dict[str, Any] | list[str], **_: Any
    ) -> Any:
        """Stop the jobs that carry any of these stamps, wherever they are."""
        self.on_revoke([], stamps_in(headers))
        return ok(f"headers {headers} flagged as revoked")

    def add_consumer(self, state: Any, queue: str, **_: Any) -> Any:
        """Resume one of our queues. For any other, the broadcast is meant for the app's workers."""
        return _reply(self.limits.add_consumer, queue)

    def cancel_consumer(self, state: Any, queue: str, **_: Any) -> Any:
        """Stop reading one of our queues, also after a restart."""
        return _reply(self.limits.cancel_consumer, queue)

    def rate_limit(self, state: Any, task_name: str, rate_limit: Any, **_: Any) -> Any:
        """Set how many jobs of a task this worker takes in a second, a minute or an hour."""
        return _reply(self.limits.rate_limit, task_name, rate_limit)

    def time_limit(
        self, state: Any, task_name: str = "", hard: Any = None, soft: Any = None, **_: Any
    ) -> Any:
        """Set the time limits of the jobs that have none of their own."""
        return _reply(self.limits.time_limit, task_name, soft, hard)

    def active_queues(self, state: Any, **_: Any) -> list[dict[str, Any]]:
        """List the queues that this worker reads. Celery's own consumer reads none."""
        known = state.app.amqp.queues
        names = [name for name in self.limits.queues() if name == main_queue(name)]
        return [dict(known[name].as_dict(recurse=True)) for name in names]

    def shutdown(self, state: Any, **_: Any) -> Any:
        """Drain and exit, as on SIGTERM."""
        self.on_shutdown()
        return ok("draining")

    def resize(self, state: Any, **_: Any) -> Any:
        """Refuse to resize the pool, since there is none."""
        return nok("an mlxq worker has one batch and no pool; restart it with another --max-batch")

    def active(self, state: Any, safe: bool = False, **_: Any) -> list[dict[str, Any]]:
        """List the jobs in flight. Celery's own command reads a set that threads are changing."""
        return self.list_active(safe)

    def reserved(self, state: Any, **_: Any) -> list[dict[str, Any]]:
        """List no job, because a job is active from the moment that it is taken."""
        return []


def _reply(command: Callable[..., str], *arguments: Any) -> Any:
    try:
        return ok(command(*arguments))
    except Refusal as refusal:
        return nok(str(refusal))
