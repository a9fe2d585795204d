"""Runs a failed job again under a new id, from the fields that it has kept."""

import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

from celery import states
from kombu.utils.json import loads

from mlxq.celery_internals.calls import send_task
from mlxq.errors import JobError
from mlxq.names import HIDDEN, HIDDEN_ARGUMENTS, SHOW_HEADER
from mlxq.store.database import decoded
from mlxq.store.operating.erasure import Eraser
from mlxq.store.records import Terms
from mlxq.store.store import Store


class CannotRetry(Exception):
    """The message says why."""


class Retried(NamedTuple):
    id: str
    is_new: bool = True
    """False if the job had been retried already."""
    lacks_follow_ups: bool = False


class Retries:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._script = store.results.script("records", "retry")
        self._cursor = "0"

    def retry(self, job_id: str) -> Retried:
        """A job is retried once, so a second call gives the same id. Raises `CannotRetry`."""
        claimed = decoded(self._run("claim", job_id, str(uuid.uuid4())))
        new_id, fields, code, run, seconds = claimed
        if not new_id:
            raise CannotRetry(self._why_not(job_id, code, run))
        if not fields:
            return Retried(new_id, is_new=False)
        kept, (old, new) = loads(fields), self._store.states.read([job_id, new_id])
        if not (new.is_known or new.is_freed):  # An earlier call may have sent it, and then died.
            terms = Terms(brief=True, seconds=int(seconds))
            try:
                self._store.states.records.claim([new_id], old.tenant, terms)
                self._send(job_id, old.tenant, new_id, kept)
            except JobError as error:
                raise CannotRetry(f"{job_id} cannot be retried: {error.message}") from None
        if self._run("sent", job_id, new_id):
            Eraser(self._store).erase([new_id])
            raise CannotRetry(f"{job_id} has just been erased")
        return Retried(new_id, lacks_follow_ups=kept["follow_ups"] is None)

    def free_unwanted(self) -> None:
        """Free the fields and documents of failed jobs whose results have gone. Call it often."""
        self._cursor = decoded(self._run("sweep", self._cursor))

    def _send(self, job_id: str, tenant: str | None, new_id: str, kept: dict[str, Any]) -> None:
        store, options = self._store, kept["options"]
        options |= {
            name: self._renewed(name, each) for name, each in (kept["follow_ups"] or {}).items()
        }
        if not kept["headers"].get(SHOW_HEADER):
            options |= {"argsrepr": HIDDEN_ARGUMENTS, "kwargsrepr": HIDDEN}
        store.documents.pass_on(job_id, new_id)
        route = kept["task"], kept["queue"], kept["headers"], kept["priority"] or 0
        send_task(store.app, new_id, *route, parent_id=job_id, **options)
        store.states.records.mark_sent(new_id, tenant)

    def _renewed(self, name: str, links: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return follow-ups without their old ids, and without those that have been revoked."""

        def unrevoked(in_order: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
            for link in in_order:
                old_id = link["options"].pop("task_id", None)
                if not old_id or not self._store.states.is_revoked(str(old_id)):
                    yield link
                elif name == "chain":
                    return

        return list(unrevoked(links[::-1]))[::-1]  # A chain's next task comes last.

    def _why_not(self, job_id: str, code: str, run: str) -> str:
        (status,) = self._store.states.read([job_id])
        if code and run:
            return (
                f"{job_id} belongs to the run {run}, which would not get a retry's answer. Run its "
                "command again with --retry-failed, or send a batch's failed requests anew"
            )
        if status.is_freed:
            return f"{job_id} has no fields left, since its result was read and freed, or erased"
        if status.state == states.PENDING and not status.is_known:
            return f"no job with the id {job_id} has failed, or its result has expired"
        if not (status.result and status.result.error):
            return f"{job_id} has not failed: its state is {status.state}"
        return (
            f"{job_id} has kept no fields, so its sender has to send it again. It was too large, "
            "could not be read, never reached an mlxq worker, or failed under an earlier release"
        )

    def _run(self, *arguments: str) -> Any:
        return self._script(self._store.states.records.script_keys, arguments)
