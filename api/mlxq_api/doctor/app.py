"""Checks that the web app gets its results, and that a job's follow-ups keep their options."""

from collections.abc import Iterator
from typing import Any

from celery.app.control import flatten_reply

from mlxq.celery_internals.calls import is_other_backend
from mlxq.names import RELAY_TASK
from mlxq.settings import Settings
from mlxq.store.retry import ignoring_outages
from mlxq.store.store import Store
from mlxq_api.doctor import Finding

_IMPORT = 'Install mlxq beside the app, and add "mlxq.relay" to its CELERY_IMPORTS'


def check_app(store: Store, settings: Settings, theirs: dict[str, Any] | None) -> Iterator[Finding]:
    """`theirs` has the settings from `--celery-config`, if that was given."""
    if store.app.conf.mlxq_relays:
        yield _check_relay(store)
    elif theirs is not None:
        yield from _check_backend(settings.result_backend, theirs.get("result_backend"))
        yield _check_options(theirs.get("mlxq_task_options"))


def _check_relay(store: Store) -> Finding:
    replies: dict[str, list[str]] = {}
    with ignoring_outages():  # A full Redis refuses to bind the queue for the replies.
        replies = flatten_reply(store.control.broadcast("registered", reply=True, timeout=2))
    ours = {worker.hostname for worker in store.workers.live()}
    theirs = {hostname: tasks for hostname, tasks in replies.items() if hostname not in ours}
    if not theirs:
        cause = "no worker of the app answers, and results reach its backend only through one"
        return Finding("warn", "results", f"{cause}. {_IMPORT}")
    if lacking := [hostname for hostname, tasks in theirs.items() if RELAY_TASK not in tasks]:
        return Finding("FAIL", "results", f"{lacking[0]} lacks the task {RELAY_TASK}. {_IMPORT}")
    return Finding("ok", "results", f"the app's workers store them, through {RELAY_TASK}")


def _check_backend(ours: str | None, theirs: Any) -> Iterator[Finding]:
    if not theirs:
        advice = "so only mlxq's client can read an answer. Set one"
        yield Finding("warn", "results", f"the app has no result_backend, {advice}")
    elif is_other_backend(theirs):
        cause = "--result-backend keeps them in Redis, so the app sees PENDING and its chords hang"
        yield Finding("warn", "results", f"{cause}. Leave it out, and mlxq relays them to the app")
    elif ours and ours != theirs:
        cause = "--result-backend is not the app's result_backend. Unless the app's is overridden"
        yield Finding("warn", "results", f"{cause} in the same way, it sees no answer")


def _check_options(known: dict[str, Any] | None) -> Finding:
    if known:
        kept = "keep their options after a job, on any worker that has this --celery-config"
        return Finding("ok", "chains", f"{len(known)} task(s) {kept}")
    return Finding(
        "warn",
        "chains",
        "a task that follows a job loses the queue, limits and priority on its decorator, unless "
        "the process that sends the chain has made an mlxq Client. Otherwise put them on the "
        "signature with .set(), or give --celery-config the app itself, as MODULE:APP",
    )
