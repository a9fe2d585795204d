"""Tells the log and Celery's monitors, such as Flower, what becomes of each job."""

import logging
import os
from collections.abc import Callable
from typing import Any

from celery import states

from mlxq.result import Result
from mlxq.store.states import JobState
from mlxq_worker.consumer.heartbeat import Heartbeat

log = logging.getLogger(__name__)

SHOWN_CHARACTERS = 200


class Monitor:
    def __init__(
        self, hostname: str, send_event: Callable[..., None], heartbeat: Heartbeat
    ) -> None:
        self._heartbeat = heartbeat
        self.hostname = hostname
        self._send = send_event

    def describe(self, request: Any, taken_at: float, safe: bool) -> dict[str, Any]:
        """Return a job's entry for `inspect active`. A safe one does not show its arguments."""
        return {
            "id": request.id,
            "name": request.task,
            "type": request.task,
            "args": request.get("argsrepr") if safe else request.args,
            "kwargs": request.get("kwargsrepr") if safe else request.kwargs,
            "hostname": self.hostname,
            "time_start": taken_at,
            "acknowledged": False,
            "delivery_info": request.delivery_info,
            "worker_pid": os.getpid(),
        }

    def received(self, request: Any) -> None:
        details = {n: request.get(n) for n in ("root_id", "parent_id", "retries", "eta", "expires")}
        details |= {"args": request.get("argsrepr"), "kwargs": request.get("kwargsrepr")}
        name = request.get("shadow") or request.task
        self._send("task-received", uuid=request.id, name=name, **details)

    def started(self, job_id: str) -> None:
        self._send("task-started", uuid=job_id)

    def ended(self, result: Result, ending: JobState) -> None:
        error, usage, outcome = result.error, result.usage, result.finish_reason
        seconds = result.timing.total
        if ending.name == states.REVOKED:
            error, outcome = None, ending.value.args[0]
            details = {"terminated": bool(result.text), "expired": outcome == "expired"}
            self._send("task-revoked", uuid=result.id, signum=None, **details)
        elif ending.name == states.FAILURE:
            self._send("task-failed", uuid=result.id, exception=repr(ending.value), traceback=None)
        else:
            shown = {"text": result.text[:SHOWN_CHARACTERS], "finish_reason": outcome}
            self._send("task-succeeded", uuid=result.id, result=repr(shown), runtime=seconds)
        code = error.code if error else outcome
        self._heartbeat.count(code, result.timing)
        line = "job %s %s: %d prompt tokens (%d cached), %d generated, %.2f s%s"
        counts = usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens
        cause = f": {error.message}" if error else ""
        fields = {"job": result.id, "ending": code, **vars(usage), "seconds": seconds}
        log.info(line, result.id, code, *counts, seconds, cause, extra={"fields": fields})
