"""What happens to a message that cannot run."""

import contextlib
import logging
from typing import Any

from celery.app.task import Context

from mlxq.celery_internals.follow_ups import collect_for_dead_letter
from mlxq.celery_internals.transport import Outbox
from mlxq.errors import JobError
from mlxq.result import Result
from mlxq.store.attempts import AlreadyEnded, LeaseLost, Revoked
from mlxq.store.leases import Lease
from mlxq.store.retry import retry_on_outage
from mlxq.store.states import JobState
from mlxq_worker.consumer.attempt import Services

log = logging.getLogger(__name__)


def dead_letter(services: Services, lease: Lease, request: Any, error: JobError) -> None:
    """Move a message to `mlxq:dead`. If `request` names its id, fail that id and its chain."""
    job_id, outbox = request and request.id, Outbox(lease.id)
    log.error("a message on %s goes to mlxq:dead (id %s): %s", lease.queue, job_id, error)
    try:
        with contextlib.suppress(LeaseLost):
            outbox = _fail(services, lease, request, error) if request else outbox
    except Exception as failure:
        log.error("job %s: its failure could not be stored: %r", job_id, type(failure))
    leases = services.leases
    retry_on_outage(lambda: leases.dead_letter(lease, error.message, job_id, outbox.messages))
    for clean_up in outbox.clean_ups.values():
        retry_on_outage(clean_up)


def _fail(services: Services, lease: Lease, request: Any, error: JobError) -> Outbox:
    error = JobError(error.code, f"the message is dead: {error}")
    ending = failure = JobState.of(Result.refusal(request.id, services.name, error), lease.id)
    record = services.record(Context(id=request.id, ignore_result=request.ignore_result), lease)
    try:
        with contextlib.suppress(Revoked):
            retry_on_outage(record.prepare_ending(failure))
    except AlreadyEnded as earlier:
        ending = earlier.ending
    details = ending.name, ending.value, lease.id, failure.value
    return retry_on_outage(lambda: collect_for_dead_letter(services.app, request, *details))
