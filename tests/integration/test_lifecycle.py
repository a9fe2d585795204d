"""A worker that is down, loading or draining."""

import signal

import pytest
from celery import chain
from celery.exceptions import TaskRevokedError

from tests.support import ENDLESS, wait_for

JOB = {**ENDLESS, "max_tokens": 5}


def never_ran(handle):
    with pytest.raises(TaskRevokedError) as caught:
        handle.app.AsyncResult(handle.id).get(timeout=60)
    return caught.value.args[1]["usage"]["prompt_tokens"] == 0


def test_a_revoke_while_the_model_loads_is_honoured_even_by_the_next_worker(bare, smallest):
    by_id, by_stamp = bare.send(ENDLESS), bare.job(**ENDLESS)
    by_stamp.stamp(batch="doomed")
    by_stamp = by_stamp.apply_async()
    with bare.worker(smallest, fault="loads_slowly", until="loading") as worker:
        until_heard = {"reply": True, "limit": 1, "timeout": 30}
        bare.app.control.revoke(by_id.id, **until_heard)
        bare.app.control.revoke_by_stamped_headers({"batch": "doomed"}, **until_heard)
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 0
    assert "ready:" not in worker.log()
    with bare.worker(smallest):
        wait_for(bare.is_settled)
    assert never_ran(by_id)
    assert never_ran(by_stamp)


def test_a_plain_revoke_that_only_the_apps_worker_heard_is_honoured(bare, smallest):
    tail = chain(bare.job(**ENDLESS), bare.task("save", key="never"))()
    with bare.app_worker():
        wait_for(lambda: bare.app.control.revoke(tail.parent.id, reply=True, limit=1))
    with bare.worker(smallest):
        wait_for(bare.is_settled)
    assert never_ran(tail.parent)
    assert tail.state == "REVOKED"


def test_a_drain_finishes_running_jobs_hands_back_the_rest_and_hears_revokes(bare, smallest):
    flags = ("--max-batch", "2", "--drain", "600")
    with bare.worker(smallest, *flags, fault="held_by_a_file") as worker:
        finishing, doomed = bare.send(JOB), bare.send(ENDLESS)
        bare.wait_for(lambda pool: pool["running"] == 2)
        rest = [bare.send(JOB) for _ in range(4)]
        bare.wait_for(lambda pool: pool["waiting"] == 2)
        worker.signal(signal.SIGTERM)
        wait_for(lambda: bare.redis.llen("mlxq") == 4)
        doomed.revoke()
        wait_for(lambda: doomed.state == "REVOKED")
        (bare.folder / "go").touch()
        assert worker.wait() == 0
    assert finishing.state == "SUCCESS"
    assert [handle.state for handle in rest] == ["PENDING"] * 4
    assert rest[3].id in bare.redis.lindex("mlxq", 0).decode()  # Those handed back are in front.


@pytest.mark.parametrize("how", ["deadline", "second-signal", "broadcast"])
def test_jobs_that_outlast_the_drain_go_back_unblamed(bare, smallest, how):
    drain = "600" if how == "second-signal" else "0.3"
    with bare.worker(smallest, "--max-batch", "2", "--drain", drain) as worker:
        handles = [bare.send(ENDLESS) for _ in range(5)]
        bare.wait_for_batch(2, waiting=2)
        bare.app.control.shutdown() if how == "broadcast" else worker.signal(signal.SIGTERM)
        if how == "second-signal":
            wait_for(lambda: "draining" in worker.log())
            worker.signal(signal.SIGINT)
        assert worker.wait() == 0
    assert bare.redis.llen("mlxq") == 5
    assert bare.redis.keys("mlxq:v1:unacked*") + bare.redis.keys("mlxq:v1:attempts*") == []
    assert [handle.state for handle in handles] == ["PENDING"] * 5
    assert "Traceback" not in worker.log()


def test_a_worker_leaves_though_redis_is_down(bare, smallest):
    with bare.worker(smallest, "--drain", "0", fault="impatient") as worker:
        bare.send(ENDLESS)
        bare.wait_for_batch(1)
        bare.server.kill()
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 0
        bare.server.start()
    assert bare.redis.hlen("mlxq:v1:unacked:messages") == 1
