"""Mass revokes, a full Redis and wrong clocks."""

import json
import uuid

import pytest
from celery import chord
from celery.exceptions import TaskRevokedError

from mlxq import Client
from tests.support import ENDLESS, wait_for

SHORT = {"prompt": "a", "choices": ["yes"]}


def ids(count):
    return [str(uuid.UUID(int=number)) for number in range(count)]


def stored_revokes(system, job_ids):
    return system.redis.exists(*(f"mlxq:v1:stop:{job_id}" for job_id in job_ids))


def test_a_stop_waits_for_no_other_revoke_to_be_stored(bare, smallest):
    others = ids(20_000)
    with bare.worker(smallest, fault="stores_no_revoke"):
        running = bare.send(ENDLESS)
        bare.wait_for_batch(1)
        bare.app.control.revoke(others)
        running.revoke()
        wait_for(lambda: running.state == "REVOKED")
        late = bare.send(SHORT, task_id=others[0])
        wait_for(late.ready)
        assert (late.state, stored_revokes(bare, others)) == ("REVOKED", 0)
        (bare.folder / "go").touch()
        wait_for(lambda: stored_revokes(bare, others) == len(others))


def test_a_broadcast_that_redis_drops_is_explained_and_the_client_does_not_need_one(bare, smallest):
    others = ids(5000)
    bare.redis.config_set("client-output-buffer-limit", "pubsub 30kb 0 0")
    with bare.worker(smallest):
        running = bare.send(ENDLESS)
        bare.wait_for_batch(1)
        bare.app.control.revoke([*others, running.id])
        wait_for(lambda: "send those in parts, or by mlxq's client" in bare.log())
        assert running.state == "STARTED"
        Client(bare.app).revoke([*others, running.id])
        assert stored_revokes(bare, others) == len(others)
        wait_for(lambda: running.state == "REVOKED")


@pytest.mark.parametrize("prefix", ["", "app:"])
@pytest.mark.long
def test_a_worker_starts_on_a_full_redis_and_drains_it(bare, smallest, mlxq, prefix):
    options = {"global_keyprefix": prefix}
    config = {"broker_url": bare.url, "broker_transport_options": options}
    (path := bare.folder / "app.json").write_text(json.dumps(config))
    bare.app.conf.broker_transport_options = options
    client, flags = Client(bare.app), ["--celery-config", str(path)]
    jobs = [client.submit(SHORT, stream=n % 3 == 0, tenant=f"t{n % 2}") for n in range(30)]
    body = chord([bare.job(**SHORT)] * 3)(bare.job(choices=["joined"]))
    (bare.job(**SHORT) | bare.task("save", key="k")).delay()
    endless = client.submit(ENDLESS, stream=True)
    bare.server.fill()

    with bare.worker(smallest, "--max-batch", "2", *flags):
        assert [job.get(60).text for job in jobs] == ["yes"] * 30
        assert client.job(body.id).get(60).text == "joined"
        assert "".join(event.text for event in jobs[0].stream()) == "yes"
        wait_for(lambda: endless.state() == "STARTED")
        shown = mlxq("status", *flags).stdout
        assert "ready" in shown
        assert "Redis is at its maxmemory" in shown
        assert "at its maxmemory" in mlxq("doctor", "--no-load", *flags).stdout
        endless.revoke()
        assert endless.result(60).finish_reason == "revoked"
        wait_for(lambda: not bare.redis.exists(f"{prefix}mlxq:v1:unacked:messages"))
    assert bare.redis.llen(f"{prefix}celery") == 1
    assert "Traceback" not in bare.log()


def test_a_stream_gives_way_while_redis_is_full_and_then_catches_up(bare, smallest):
    client, key = Client(bare.app), "mlxq:v1:stream:{}"
    with bare.worker(smallest):
        job = client.submit(ENDLESS, stream=True)
        wait_for(lambda: bare.redis.xlen(key.format(job.id)) > 2)
        bare.server.fill()
        wait_for(lambda: "errorstat_OOM" in bare.redis.info("errorstats"))
        length = bare.redis.xlen(key.format(job.id))
        bare.server.make_room()
        wait_for(lambda: bare.redis.xlen(key.format(job.id)) > length)
        job.revoke()
        whole = job.result(60).text
    streamed = b"".join(e.get(b"text", b"") for _, e in bare.redis.xrange(key.format(job.id)))
    assert streamed
    assert whole.startswith(streamed.decode())


def test_a_worker_whose_clock_is_fast_keeps_to_countdown_and_expires(bare, smallest):
    with bare.worker(smallest, fault="clock_ahead"):
        later = bare.send(SHORT, countdown=300)
        assert bare.send(SHORT, expires=60).get(timeout=60)["timing"]["queued"] < 300
        assert (later.state, bare.redis.zcard("mlxq:v1:unacked:schedule")) == ("PENDING", 1)


def test_a_worker_whose_clock_is_slow_keeps_to_countdown_and_expires(bare, smallest):
    with bare.worker(smallest, "--max-batch", "1", fault="clock_behind"):
        assert bare.send(SHORT, countdown=0.2).get(timeout=60)["text"] == "yes"
        with bare.endless_jobs(1), pytest.raises(TaskRevokedError, match="expired"):
            bare.send(ENDLESS, expires=0.5).get(timeout=60)


@pytest.mark.parametrize(("running", "countdown"), [(1, None), (0, 300)])
def test_a_job_expires_though_the_reading_of_rediss_clock_varies(
    bare, smallest, running, countdown
):
    with (
        bare.worker(smallest, "--max-batch", "1", fault="late_replies"),
        bare.endless_jobs(running),
        pytest.raises(TaskRevokedError, match="expired"),
    ):
        bare.send(ENDLESS, countdown=countdown, expires=0.5).get(timeout=60)


def test_a_revoked_countdown_job_ends_its_chain_at_once(bare, smallest):
    with bare.worker(smallest):
        tail = (bare.job(**SHORT).set(countdown=3000) | bare.task("save", key="never")).delay()
        wait_for(lambda: bare.redis.zcard("mlxq:v1:unacked:schedule"))
        tail.parent.revoke()
        wait_for(lambda: tail.state == "REVOKED" and bare.is_settled())
