"""Redis stops, fills up or drops its connections, and the worker stays."""

import time

import pytest
from celery import chain

from tests.rig.servers import Network
from tests.support import ENDLESS, ONLY_MLXQ, wait_for

JOB = {**ENDLESS, "max_tokens": 5}


def test_results_wait_for_redis_and_the_worker_goes_on(bare, smallest):
    with bare.worker(smallest, "--lease", "1.5", fault="held_by_a_file") as worker:
        handles = [chain(bare.job(**JOB), bare.task("save"))().parent for _ in range(4)]
        bare.wait_for(lambda pool: pool["running"] == 4)
        bare.server.kill()
        (bare.folder / "go").touch()
        wait_for(lambda: "waiting for Redis" in worker.log())
        time.sleep(2)  # Longer than a lease.
        bare.server.start()
        wait_for(bare.is_settled)
        assert [handle.state for handle in handles] == ["SUCCESS"] * 4
        assert len(bare.sent_to_app()) == 4
        bare.app.pool.force_close_all(close_pool=False)  # The producer's own are dead.
        bare.app.pool.setup()
        wait_for(lambda: bare.app.control.ping(timeout=0.3))
        assert bare.statistics()["jobs"] == 4

        later = bare.send(ENDLESS)
        wait_for(lambda: later.state == "STARTED")
        later.revoke()
        wait_for(lambda: later.state == "REVOKED")


def test_a_reply_that_is_lost_repeats_nothing_and_delays_nothing(bare, smallest):
    with (
        Network(bare.server) as network,
        bare.worker(smallest, "--lease", "600", url=network.url) as worker,
    ):
        faults = [(b"delivery_tag", True), (b"done", True), (b"SUCCESS", False), (b"ackn", False)]
        for count, (text, in_reply) in enumerate(faults, start=1):
            sprung = network.ambush(text, network.cut, in_reply)
            chain(bare.job(**JOB), bare.task("save"))()
            assert sprung.wait(30)
            wait_for(bare.is_settled)
            assert len(bare.sent_to_app()) == count
        assert worker.log().count(" length: ") == len(faults)


def test_connections_that_go_silent_are_replaced(bare, smallest):
    with Network(bare.server) as network, bare.worker(smallest, url=network.url, fault="impatient"):
        bare.run(**JOB)
        network.silence()
        assert bare.run(**JOB)["text"]
        wait_for(lambda: bare.app.control.ping(timeout=0.5))


@pytest.mark.parametrize("setting", [("maxmemory", 1, 0), ("min-replicas-to-write", 1, 0)])
def test_a_redis_that_refuses_writes_loses_nothing(bare, smallest, setting):
    name, bad, good = setting
    with bare.worker(smallest, "--max-batch", "1", fault="held_by_a_file") as worker:
        handles = [bare.send(JOB) for _ in range(8)]
        bare.wait_for(lambda pool: pool["running"])
        bare.redis.config_set(name, bad)
        (bare.folder / "go").touch()
        if name == "maxmemory":  # Running the jobs is what frees the memory.
            wait_for(bare.is_settled)
        else:
            wait_for(lambda: "waiting for Redis" in worker.log())
        bare.redis.config_set(name, good)
        assert all(handle.get(timeout=60) for handle in handles)
        wait_for(lambda: bare.app.control.inspect(**{**ONLY_MLXQ, "timeout": 0.5}).ping())
