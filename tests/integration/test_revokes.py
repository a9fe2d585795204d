import uuid

import pytest
from celery import chain
from celery.exceptions import TaskRevokedError

from mlxq.store.store import Store
from tests.support import ENDLESS, wait_for


def by_id(system, job_id):
    system.app.control.revoke(job_id)


def by_terminate(system, job_id):
    system.app.control.revoke(job_id, terminate=True, signal="SIGKILL")


def by_stamp(system, job_id):
    system.app.control.revoke_by_stamped_headers({"batch": f"stamp-{job_id}"})


@pytest.fixture(params=[by_id, by_terminate, by_stamp])
def revoke(request, system):
    return lambda job_id: request.param(system, job_id)


def send(system, fields=ENDLESS, job_id=None):
    job_id = job_id or str(uuid.uuid4())
    job = system.job(**fields, metadata="mine").set(task_id=job_id)
    job.stamp(batch=f"stamp-{job_id}")
    return job.apply_async()


def partial_of(system, job_id):
    """Once the job's message has been dealt with."""

    def stored():
        handle = system.app.AsyncResult(job_id)  # It keeps the first ending that it reads.
        args = getattr(handle.result, "args", ())
        return len(args) == 2 and args[1]["metadata"] == "mine" and [handle]

    (handle,) = wait_for(stored)
    with pytest.raises(TaskRevokedError) as caught:
        handle.get(timeout=60)
    assert handle.state == "REVOKED"
    assert caught.value.args[1]["finish_reason"] == "revoked"
    return caught.value.args[1]


def test_a_running_job_ends_with_its_partial_text_and_its_mate_is_unchanged(system, revoke):
    mate_job = {**ENDLESS, "prompt": "Mate", "max_tokens": 300, "temperature": 1.0, "seed": 5}
    handle = send(system)
    system.wait_for_batch(1)
    mate = system.send(mate_job)
    wait_for(lambda: mate.state != "PENDING")
    revoke(handle.id)
    partial = partial_of(system, handle.id)
    count = partial["usage"]["completion_tokens"]
    assert count > 0
    assert partial["text"] == system.run(**{**ENDLESS, "max_tokens": count})["text"]
    assert mate.get(timeout=60)["text"] == system.run(**mate_job)["text"]


def test_a_job_in_prefill_is_stopped(system, revoke):
    before = system.statistics_at_rest()["computed_tokens"]
    handle = send(system, {"prompt": f"{uuid.uuid4()}" + "1" * 90_000})
    wait_for(lambda: system.statistics()["computed_tokens"] > before)
    revoke(handle.id)
    usage = partial_of(system, handle.id)["usage"]
    assert usage["prompt_tokens"] > 90_000
    assert usage["completion_tokens"] == 0


def test_a_prefetched_job_ends_while_the_batch_is_still_full(system, revoke):
    with system.endless_jobs(2) as running:
        handle = send(system)
        system.wait_for_batch(2, waiting=1)
        revoke(handle.id)
        assert partial_of(system, handle.id)["text"] == ""
        assert [job.state for job in running] == ["STARTED"] * 2


def test_a_queued_job_never_runs(system, revoke):
    with system.endless_jobs(2, waiting=2):
        handle = send(system)
        revoke(handle.id)
        assert system.app.backend.client.llen("mlxq") == 1
    assert partial_of(system, handle.id)["usage"]["prompt_tokens"] == 0


def test_a_job_revoked_before_it_is_sent_never_runs(system, revoke):
    job_id = str(uuid.uuid4())
    revoke(job_id)
    # A broadcast and a queue keep no order between them, so the revoke has to be heard first.
    keys = Store(system.app).states.stop_keys([job_id], {"batch": f"stamp-{job_id}"})
    wait_for(lambda: system.redis.exists(*keys))
    send(system, job_id=job_id)
    assert partial_of(system, job_id)["usage"]["completion_tokens"] == 0


def test_a_queued_job_is_revoked_at_once_and_ends_its_chain_when_it_is_taken(system):
    with system.endless_jobs(2, waiting=2):
        tail = chain(system.job(**ENDLESS), system.task("save", key="never"))()
        tail.parent.revoke()
        wait_for(lambda: tail.parent.state == "REVOKED")
    wait_for(lambda: tail.state == "REVOKED")


def test_a_job_that_waits_for_its_countdown_is_revoked_at_once(system):
    handle = system.send(ENDLESS, countdown=3000)
    wait_for(lambda: handle.id in str(system.redis.hvals("mlxq:v1:unacked:messages")))
    handle.revoke()
    wait_for(lambda: handle.state == "REVOKED")


def test_a_job_revoked_during_its_countdown_never_runs(system, revoke):
    job = system.job(**ENDLESS, metadata="mine").set(task_id=str(uuid.uuid4()), countdown=1)
    job.stamp(batch=f"stamp-{job.id}")
    with system.endless_jobs(2):  # Their revokes come later, so no slot is free until it is heard.
        job.apply_async()
        revoke(job.id)
    assert partial_of(system, job.id)["usage"]["prompt_tokens"] == 0


def test_a_revoke_whose_broadcast_was_missed_stops_a_running_job(system):
    handle = send(system)
    system.wait_for_batch(1)
    system.redis.set(f"mlxq:v1:stop:{handle.id}", "revoked", ex=7 * 24 * 3600)
    assert partial_of(system, handle.id)["text"]


def test_a_revoke_that_only_the_apps_worker_stored_stops_a_running_job(system):
    handle = send(system)
    system.wait_for_batch(1)
    system.app.backend.mark_as_revoked(handle.id, "revoked")
    assert partial_of(system, handle.id)["text"]


def test_a_partial_result_comes_back_after_the_apps_worker_writes_over_it(system):
    handle = send(system)
    system.wait_for_batch(1)
    handle.revoke()
    partial = partial_of(system, handle.id)
    system.app.backend.mark_as_revoked(handle.id, "revoked")
    assert partial_of(system, handle.id) == partial


def test_a_stamp_stops_only_the_jobs_that_carry_it(system):
    stamped, other = send(system), send(system)
    system.wait_for_batch(2)
    by_stamp(system, stamped.id)
    partial_of(system, stamped.id)
    system.wait_for_batch(1)
    assert other.state == "STARTED"
    system.app.control.terminate(other.id)
    assert partial_of(system, other.id)["text"]


def test_on_error_return_does_not_turn_a_revoke_into_a_success(system):
    handle = send(system, {**ENDLESS, "on_error": "return"})
    system.wait_for_batch(1)
    handle.revoke()
    assert partial_of(system, handle.id)["error"] is None


def test_a_revoke_after_the_ending_changes_nothing(system):
    handle = system.send({"prompt": "a", "max_tokens": 1})
    handle.get(timeout=60)
    system.app.control.revoke(handle.id, reply=True, limit=2, timeout=30)
    assert system.app.AsyncResult(handle.id).state == "SUCCESS"


@pytest.mark.parametrize("expires", [-1, 0.5], ids=["on-arrival", "while-prefetched"])
def test_a_job_past_its_expiry_is_revoked(system, expires):
    with system.endless_jobs(2), pytest.raises(TaskRevokedError) as caught:
        system.send(ENDLESS, expires=expires).get(timeout=60)
    assert caught.value.args[0] == "expired"


def test_our_keys_expire(system):
    by_id(system, "some-id")
    redis = system.app.backend.client
    wait_for(lambda: redis.exists("mlxq:v1:stop:some-id"))
    assert redis.ttl("mlxq:v1:stop:some-id") > 6 * 24 * 3600
    lasting = {key.split(b":")[2] for key in redis.keys("mlxq:v1:*") if redis.ttl(key) == -1}
    assert lasting <= {b"unacked", b"usage"}
