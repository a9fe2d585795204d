"""The control commands that replace those of `celery.worker.control`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from celery.utils.functional import maybe_list
from celery.worker.control import control_command, inspect_command, nok, ok

from mlxq.celery_internals.calls import stamps_in


@dataclass
class Commands:
    queues: list[str]
    on_revoke: Callable[[list[str], dict[str, Any] | None], None]
    """Called with the ids and the stamps of each kind of revoke."""
    on_shutdown: Callable[[], None]
    list_active: Callable[[bool], list[dict[str, Any]]]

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
        if queue not in self.queues:
            return nok(
                f"an mlxq worker reads only its own queues; it would lose those on {queue!r}"
            )
        state.consumer.call_soon(state.consumer.add_task_queue, queue)
        return ok(f"add consumer {queue}")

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
