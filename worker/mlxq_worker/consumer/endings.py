"""A result as Celery's ending: a return value, an exception, or the state REVOKED.

Exceptions are builtins or Celery's, so that a producer without mlxq can catch them.
"""

from typing import Any

from celery import states
from celery.exceptions import TaskRevokedError, TimeLimitExceeded

from mlxq.result import Error, Result

_EXCEPTIONS = {
    "timeout": TimeLimitExceeded,
    "engine_error": RuntimeError,
    "worker_crashed": RuntimeError,
}


def exception_for(error: Error) -> Exception:
    exception: Exception = _EXCEPTIONS.get(error.code, ValueError)(error.message, error.code)
    return exception


def store_revoked(backend: Any, result: Result, request: Any = None, why: str = "revoked") -> None:
    """End a job as REVOKED with its partial result, and with it its chain and its chord."""
    with_partial = TaskRevokedError(why, result.model_dump())
    if request is None or not request.ignore_result:
        backend.store_result(result.id, with_partial, states.REVOKED, request=request)
    if request is None:
        return
    # A chord logs the exception of a part that failed, so it gets one without generated text.
    bare = TaskRevokedError(why)
    if request.chord:
        backend.on_chord_part_return(request, states.REVOKED, bare)
    ends_in_chord = any("chord" in link.get("options", {}) for link in request.chain or ())
    # Celery's own revoke leaves the rest of a chain PENDING for ever.
    backend._fail_chain(
        request.chain, bare if ends_in_chord else with_partial, state=states.REVOKED
    )


def stored_partial(meta: dict[str, Any]) -> Result | None:
    """The partial result in a REVOKED state, if mlxq wrote it."""
    args: tuple[Any, ...] = getattr(meta["result"], "args", ())
    return Result.model_validate(args[1]) if len(args) > 1 and isinstance(args[1], dict) else None
