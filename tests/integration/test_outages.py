"""Redis stops, fills up or drops its connections. The worker stays, and nothing hangs."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import chain

from examples.servers import child
from mlxq import Client
from mlxq_api.network import answers
from mlxq_api.processes import free_port
from tests.rig.servers import Network
from tests.support import ENDLESS, MLXQ, ONLY_MLXQ, wait_for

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


def test_a_revoke_returns_though_redis_goes_away_during_its_broadcast(bare, caplog):
    with Network(bare.server) as network, ThreadPoolExecutor() as threads:
        handle = Client(network.url).submit("a")
        sprung = network.ambush(b"pidbox", bare.server.kill, in_reply=False)
        try:
            threads.submit(handle.revoke).result(60)
            assert sprung.is_set()
        finally:
            bare.server.start()
    assert "the revoke is stored, but the app's own workers were not told" in caplog.text
    assert bare.redis.exists(f"mlxq:v1:stop:{handle.id}")


@pytest.mark.long
def test_flower_leaves_though_redis_went_away_during_a_broadcast(bare):
    port = free_port()
    with Network(bare.server) as network:
        command = [MLXQ, "flower", "--redis", network.url, f"--port={port}"]
        with child(command, bare.folder / "flower.log", lambda: answers("127.0.0.1", port)) as it:
            wait_for(bare.redis.pubsub_numpat)
            assert network.ambush(b"PUBLISH", bare.server.kill, in_reply=False).wait(60)
            it.terminate()
            assert it.wait(60) == 0
