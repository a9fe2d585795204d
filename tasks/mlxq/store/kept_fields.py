"""What a failed job keeps beside its result, so that it can be retried."""

from typing import Any

from kombu.utils.json import dumps

from mlxq.names import DIRECT_HEADER, SHOW_HEADER
from mlxq.store.message import TaskMessage
from mlxq.tasks import TASKS

_FOLLOW_UPS = ("callbacks", "errbacks", "chain")
_HEADERS = (DIRECT_HEADER, SHOW_HEADER, "stamps", "stamped_headers", "shadow")


def fields_to_keep(message: TaskMessage, queue: str) -> str:
    """Return all that a retry of this message needs, as JSON."""
    request = message.request
    is_returned = request.kwargs.get("on_error") == "return"  # Its follow-ups have run.
    follow_ups = {} if is_returned else {n: request.get(n) for n in _FOLLOW_UPS if request.get(n)}
    links = [link for each in follow_ups.values() for link in each]
    # A chord has counted this job already. And a later job's text must stay erasable by its own id.
    can_follow = not request.chord and all(map(_is_a_task_of_the_app, links))
    hard, soft = request.timelimit or (None, None)
    options = {"args": request.args, "kwargs": request.kwargs, "time_limit": hard}
    options |= {"soft_time_limit": soft, "ignore_result": bool(request.ignore_result)}
    return str(
        dumps(
            {
                "version": 1,
                "task": request.task,
                "queue": queue,
                "priority": request.delivery_info["priority"],
                "headers": message.headers
                | {n: request.get(n) for n in _HEADERS if request.get(n)},
                "options": options,
                "follow_ups": follow_ups if can_follow else None,
            }
        )
    )


def _is_a_task_of_the_app(link: dict[str, Any]) -> bool:
    options = link.get("options")
    is_plain = isinstance(options, dict) and options.keys().isdisjoint(("chord", "link"))
    return is_plain and not link.get("subtask_type") and link.get("task") not in TASKS
