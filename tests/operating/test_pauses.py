"""`mlxq pause` and `resume`, and Celery's own commands that hold a worker back."""

import concurrent.futures

import httpx
import pytest
from celery import chain

from mlxq import Client, JobError
from mlxq.store.pauses import Pause
from tests.rig.searching import keys_with
from tests.support import ENDLESS, ONLY_MLXQ, wait_for

QUICK = {"prompt": "a", "max_tokens": 1}
CHAT = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1}


def queue_in(operate, name):
    return next(each for each in operate.rows("status")[0]["queues"] if each["name"] == name)


def passes(bare, **fields):
    """A job that was sent after another has ended, so the worker has had its chance at that one."""
    return bare.send(QUICK | fields, queue="mlxq.smallest").get(timeout=60)


def test_a_paused_queue_outlives_its_worker_and_loses_nothing(bare, operate, smallest):
    assert operate("pause", "mlxq")[0] == 0
    first = bare.send(QUICK)
    follows = chain(bare.job(**QUICK, tenant="ann"), bare.task("save"))().parent
    for log in ("one.log", "two.log"):
        with bare.worker(smallest, log=log):
            passes(bare)
            assert (first.state, follows.state) == ("PENDING", "PENDING")
    assert queue_in(operate, "mlxq") | {"workers": 0} == {
        "name": "mlxq", "jobs": 2, "workers": 0, "paused": True, "paused_jobs": 2
    }  # fmt: skip
    assert "mlxq (paused)" in operate("status")[1]
    assert {job["state"] for job in operate.rows("jobs", "--state", "queued")} == {"paused"}
    with bare.worker(smallest):
        assert "is resumed" in operate("resume", "mlxq")[1]
        assert first.get(timeout=60)["text"]
        wait_for(bare.sent_to_app)
    assert "was not paused" in operate("resume", "mlxq")[1]


def test_a_pause_lets_running_jobs_go_on_and_hands_back_the_prefetched(bare, operate, smallest):
    with bare.worker(smallest, "--max-batch", "1"), bare.endless_jobs(1, waiting=2) as jobs:
        operate("pause", "mlxq")
        bare.wait_for_batch(1, 0)
        wait_for(lambda: [job.state for job in jobs] == ["STARTED", "PENDING", "PENDING"])
        operate("resume", "--all")
        bare.wait_for_batch(1, 2)


def test_a_paused_tenant_holds_no_other_back_and_can_be_revoked_and_erased(bare, operate, smallest):
    client = Client(bare.url)
    with bare.worker(smallest):
        operate("pause", "--tenant", "ann")
        held = [
            bare.send({**QUICK, "tenant": "ann", "user": user}) for user in (None, "u", "v") * 9
        ]
        doomed = client.submit("a secret text", tenant="ann")
        for tenant in ("bob", None):
            assert bare.run(**QUICK, tenant=tenant)["text"]
        wait_for(lambda: queue_in(operate, "mlxq").get("paused_jobs") == 28)
        assert {job.state for job in held} == {"PENDING"}
        assert operate.rows("status")[0]["oldest_seconds"]["mlxq"] == 0
        client.revoke(held[0].id)
        client.erase(doomed)
        assert keys_with(bare.redis, "a secret text") == []
        assert "The tenant ann is still paused" in operate("resume", "--all")[1]
        operate("resume", "--tenant", "ann")
        assert all(job.get(timeout=60)["text"] for job in held[1:])
        wait_for(lambda: not bare.redis.exists("mlxq:v1:waiting"))
    assert held[0].state == "REVOKED"


def test_a_look_at_the_queue_does_not_visit_each_user_of_a_paused_tenant(bare, store, smallest):
    store.broker.pauses.add(Pause("tenant", "ann"))
    with bare.worker(smallest):
        for user in range(200):
            bare.send({**QUICK, "tenant": "ann", "user": str(user)})
        wait_for(lambda: store.broker.backlogs(["mlxq"])["mlxq"].paused == 200)
    bare.redis.config_resetstat()
    assert {store.broker.backlogs(["mlxq"])["mlxq"].paused for _ in range(10)} == {200}
    assert bare.redis.info("commandstats")["cmdstat_llen"]["calls"] < 400


def test_revoked_jobs_use_up_no_rate_limit(bare, store, smallest):
    with bare.worker(smallest):
        bare.app.control.rate_limit("mlxq.generate", "1/h", reply=True, **ONLY_MLXQ)
        store.revoke(revoked := [f"revoked-{n}" for n in range(5)])
        for job_id in revoked:
            bare.send(QUICK, task_id=job_id)
        assert bare.run(**QUICK)["text"]


def test_a_job_that_names_a_paused_model_waits_on_any_queue(bare, operate, smallest):
    with bare.worker(smallest):
        assert "Jobs on mlxq go on" in operate("pause", "smallest")[1]
        named = bare.send({**QUICK, "model": "smallest"})
        assert bare.run(**QUICK)["text"]
        assert (named.state, queue_in(operate, "mlxq.smallest")["jobs"]) == ("PENDING", 1)
        operate("resume", "mlxq.smallest")
        assert named.get(timeout=60)["text"]
        status, said = operate("pause", "mlxq.smalest")
    assert (status, said.endswith("its queues are mlxq, mlxq.smallest")) == (2, True)
    assert operate("pause")[0] == operate("pause", "mlxq", "--tenant", "a")[0] == 2


def test_a_revoke_lasts_for_as_long_as_a_pause_keeps_its_job(bare, store):
    store.revoke([(job := bare.send(QUICK)).id])
    bare.redis.expire(key := f"mlxq:v1:stop:{job.id}", 60)
    store.states.renew_revokes()
    assert bare.redis.ttl(key) > 86_400


def test_waiting_routes_answer_503_on_a_paused_queue_and_jobs_are_accepted(bare, store, smallest):
    with bare.worker(smallest, "--max-batch", "1"), bare.api() as url:
        chat = lambda **more: httpx.post(f"{url}/v1/chat/completions", json=CHAT | more, timeout=60)  # noqa: E731
        with bare.endless_jobs(1), concurrent.futures.ThreadPoolExecutor() as pool:
            caught = pool.submit(chat)
            bare.wait_for_batch(1, 1)
            store.broker.pauses.add(Pause("queue", "mlxq"))
            assert caught.result().json()["error"]["code"] == "paused"
        refused = chat()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
        assert chat(model="smallest").status_code == 200
        job = httpx.post(f"{url}/jobs", json=QUICK).json()["id"]
        metrics = httpx.get(f"{url}/metrics").text
        assert 'mlxq_queue_paused{queue="mlxq"} 1.0' in metrics
        assert 'mlxq_queue_workers{queue="mlxq"} 1.0' in metrics
        store.broker.pauses.remove(Pause("queue", "mlxq"))
        assert httpx.get(f"{url}/jobs/{job}?wait=60", timeout=70).json()["state"] == "SUCCESS"
        store.broker.pauses.add(Pause("tenant", "ann"))
        assert [chat(tenant=name).status_code for name in ("ann", "bob")] == [503, 200]


@pytest.mark.parametrize("sender", ["celery", "client", "tenant"])
def test_the_oldest_jobs_age_grows_with_no_worker_up(bare, operate, sender):
    if sender == "celery":
        bare.send(QUICK, priority=9)
    else:
        Client(bare.url).submit("a", tenant="ann" if sender == "tenant" else None)
    wait_for(lambda: operate.rows("status")[0]["oldest_seconds"]["mlxq"] > 0.3)
    bare.redis.delete(*bare.redis.keys("mlxq\x06*"), "mlxq")
    assert operate.rows("status")[0]["oldest_seconds"]["mlxq"] == 0


def test_cancel_consumer_shows_outlasts_a_restart_and_is_undone_by_resume(bare, operate, smallest):
    with bare.worker(smallest):
        assert "ok" in str(bare.app.control.cancel_consumer("mlxq", reply=True, **ONLY_MLXQ))
        assert queue_in(operate, "mlxq")["workers"] == 0
    waiting = bare.send(QUICK)
    with bare.worker(smallest), bare.api() as url:
        passes(bare)
        assert (waiting.state, "cancel_consumer" in operate("status")[1]) == ("PENDING", True)
        assert httpx.post(f"{url}/v1/chat/completions", json=CHAT).status_code == 503
        assert "will read it again" in operate("resume", "mlxq")[1]
        assert waiting.get(timeout=60)["text"]


def test_limits_are_applied_or_refused_and_outlast_a_restart(bare, operate, smallest):
    def reply(command, *arguments, **options):
        send = getattr(bare.app.control, command)
        (replies,) = send("mlxq.generate", *arguments, **options, reply=True, **ONLY_MLXQ)
        return next(iter(replies.values()))

    with bare.worker(smallest):
        for wrong in (-1, "-1/m", "nan", "fast", "3/week"):
            assert "is no rate limit" in reply("rate_limit", wrong)["error"]
        assert "is no time limit" in reply("time_limit", hard=-1)["error"]
        assert "a rate limit of 0.5/s" in reply("rate_limit", "0.5")["ok"]
        reply("time_limit", soft=0.2)
        assert (
            "soft time limit of 0.2 s and a time limit of 9 s" in reply("time_limit", hard=9)["ok"]
        )
    with bare.worker(smallest):
        assert "a rate limit of 0.5/s and a soft time limit of 0.2 s" in operate("status")[1]
        assert Client(bare.url).submit(ENDLESS).result(60).error.code == "timeout"
        reply("rate_limit", 0)
        assert reply("time_limit")["ok"] == "mlxq.generate now has no limit"
    assert not bare.redis.exists("mlxq:v1:controls")


@pytest.mark.long
def test_a_worker_of_the_app_on_our_queue_is_named_by_doctor_and_by_its_victims(bare, mlxq):
    with bare.app_worker():
        bare.app.control.add_consumer("mlxq", reply=True, limit=1, timeout=30)
        with pytest.raises(JobError, match="a Celery worker that is not mlxq's") as raised:
            Client(bare.url).generate("a", timeout=60)
        done = mlxq("doctor", "--no-load", "--redis", bare.url)
    assert (raised.value.code, done.returncode) == ("job_lost", 1)
    assert "reads mlxq, and fails each job" in done.stdout


def test_a_live_job_does_not_wait_for_a_worker_full_of_long_bulk_jobs(bare, smallest):
    with bare.worker(smallest, "--max-batch", "4"):
        bulk = [bare.send(ENDLESS, priority=9) for _ in range(10)]
        bare.wait_for_batch(4, 2)
        assert all(bare.run(**QUICK)["text"] for _ in range(3))
        bare.wait_for_batch(4, 2)
        assert (bare.statistics()["preemptions"], any(job.ready() for job in bulk)) == (0, False)
