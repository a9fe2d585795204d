"""Finds out whether a job that is waited for can still end where its producer looks."""

from typing import NamedTuple

from mlxq.store.diagnosis import wiring_of, workers_on_server
from mlxq.store.queued import QueuedMessages, id_marks, queues_for
from mlxq.store.store import Store

MOST_SEARCHED = 1000
"""A longer queue is not searched for each job that is waited for."""

_CURE = "Start the worker with the app's --celery-config; `mlxq doctor` compares the two"
_OF_BROKER = ("broker database", "broker key prefix")
_OF_RESULTS = ("result database", "result key prefix")


class Missing(NamedTuple):
    cause: str
    is_certain: bool = False
    """Otherwise it counts only if it is still so a little later."""


def why_missing(store: Store, job_id: str, is_known: bool) -> Missing | None:
    """Return None if the PENDING job may yet end. `is_known` is what its status says."""
    names = store.workers.known_names()
    messages = QueuedMessages(store.broker, queues_for(names))
    is_there = messages.may_hold(job_id)
    # If the result backend has lost its keys, the broker may have, so any search is worth it.
    if is_there and (not is_known or messages.count() <= MOST_SEARCHED):
        is_there = any(each.id == job_id for each in messages.find(id_marks(job_id)))
    if not store.workers.live() and (not is_there or messages.has_takers()):
        if difference := _other_results(store):
            return Missing(f"its workers store results elsewhere: {difference}. {_CURE}", True)
        if messages.has_takers():
            return Missing(f"its workers store results on another Redis. {_CURE}")
    if is_there:
        return None
    return Missing(
        "it is on no queue and has no result. Redis has lost it, it was purged, or its result has "
        "expired. Send it again"
    )


def _other_results(store: Store) -> str | None:
    own = wiring_of(store)
    for worker in workers_on_server(store.broker.db):
        if all(worker.wiring.get(name) == own[name] for name in _OF_BROKER):
            for name in _OF_RESULTS:
                if (other := worker.wiring.get(name, own[name])) != own[name]:
                    return f"the {name} is {own[name]!r} here, and {other!r} on {worker.hostname}"
    return None
