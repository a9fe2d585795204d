"""What happens to a message that cannot run."""

import contextlib
import logging
from typing import Any

from celery import states
from celery.app.task import Context

from mlxq.celery_internals.follow_ups import collect_for_dead_letter
from mlxq.celery_internals.transport import Outbox
from mlxq.errors import JobError
from mlxq.result import Result
from mlxq.store.attempts import AlreadyEnded, Erased, IdTaken, LeaseLost, Revoked
from mlxq.store.leases import Lease, SentWithAck
from mlxq.store.message import name_in
from mlxq.store.retry import retry_on_outage
from mlxq.store.states import JobState
from mlxq_worker.consumer.attempt import Services

log = logging.getLogger(__name__)


def dead_letter(services: Services, lease: Lease, request: Any, error: JobError) -> None:
    """Move a message to `mlxq:dead`. If `request` names its id, fail that id and its chain."""
    job_id, outbox, events = request and request.id, Outbox(lease.id), ("", "")
    log.error("a message on %s goes to mlxq:dead (id %s): %s", lease.queue, job_id, error)
    try:
        with contextlib.suppress(LeaseLost):
            if request:
                dead = JobError(error.code, f"the message is dead: {error}")
                refusal = Result.refusal(job_id, services.name, dead)
                refusal.fingerprint = services.fingerprint
                failure = JobState.of(refusal, lease.id)
                try:
                    ending = _store(services, lease, request, failure, refusal)
                    events = services.monitor.last_events(lease, request, ending)
                except IdTaken:
                    ending = failure
                    services.monitor.discard(lease)
                told = failure if ending.is_revoke_notice else ending
                details = request, told.name, told.value, lease.id, failure.value
                outbox = retry_on_outage(lambda: collect_for_dead_letter(services.app, *details))
    except Exception as cause:
        log.error("job %s: its failure could not be stored: %r", job_id, type(cause))
    sent = SentWithAck(*events, outbox.messages)
    retry_on_outage(lambda: services.leases.dead_letter(lease, error.message, request, sent))
    services.attempts.acked += [job_id] if job_id else []
    for clean_up in outbox.clean_ups.values():
        retry_on_outage(clean_up)


def _store(
    services: Services, lease: Lease, request: Any, failure: JobState, result: Result
) -> JobState:
    """Store the failure unless the job has ended or is revoked. Return the ending that stands."""
    known = {name: request.get(name) for name in ("id", "task", "ignore_result", "message_tag")}
    fields = None if request.kwargs is None else {"tenant": name_in(request)}
    record = services.record(Context(known, kwargs=fields), lease)
    try:
        retry_on_outage(record.prepare_ending(failure, result, queue=lease.queue))
    except (Revoked, Erased):
        return JobState(states.REVOKED)
    except AlreadyEnded as earlier:
        return earlier.ending
    return failure
